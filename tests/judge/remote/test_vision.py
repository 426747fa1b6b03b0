import base64
import io

from PIL import Image

from csteer.judge.remote import ask_api
from csteer.pictures.view import View
from tests import judge_fixtures
from tests.judge_server import completion, error

server = judge_fixtures.server


def view(*colours, **video):
    return View(tuple(Image.new("RGB", (12, 8), colour) for colour in colours), marked=True, **video)


def test_each_frame_follows_its_number(server, tmp_path):
    server.reply = lambda request: "<think>hm</think> B"
    video = view("black", "white", frames=(0, 19), times=(0.0, 1.9))
    assert ask_api(server.settings(), [(video, "What is at <20>?")], tmp_path / "judge.db") == ["B"]
    parts = server.requests[0].body["messages"][0]["content"]
    assert [part.get("text") for part in parts] == ["<1>", None, "<20>", None, "What is at <20>?"]
    last = Image.open(io.BytesIO(base64.b64decode(parts[3]["image_url"]["url"].partition(",")[2])))
    assert (last.size, last.getpixel((0, 0))) == ((12, 8), (255, 255, 255))


def test_answers_are_cached_by_picture_and_failures_are_none(server, tmp_path):
    server.reply = lambda request: error(400, "no") if "bad" in request.prompt else completion("It is a", "length")
    requests = [(view("red"), "good"), (view("blue"), "good"), (view("red"), "bad")]
    for _ in range(2):
        assert ask_api(server.settings(), requests, tmp_path / "judge.db") == ["It is a", "It is a", None]
    assert len(server.requests) == 4


def test_views_are_made_no_faster_than_they_are_answered(server, tmp_path):
    server.reply = lambda request: "A"
    finished, ahead = [], []

    def requests():
        for number in range(10):
            ahead.append(number - len(finished))
            yield view("red"), str(number)

    ask_api(server.settings(concurrency=2), requests(), tmp_path / "judge.db", lambda: finished.append(1))
    assert len(finished) == 10 and max(ahead) < 2
