"""The page, in Chromium."""

import base64
import io
import shutil

import pytest
from PIL import ExifTags, Image

from csteer import Box
from tests.made_up_versions import picture
from tests.server.running import running

pytestmark = [pytest.mark.system, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic", "--no-proxy-server"]
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 360, "height": 640}
BOXES = [[20, 20, 100, 140], [160, 40, 260, 180]]
CHAT = "**/v1/chat/completions"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE, chromium_sandbox=False, timeout=240_000
        )


@pytest.fixture
def visit(browser, client, tmp_path):
    """Opens the page with a picture of 280 x 200 in it."""

    def opened(viewport, client=client, **options):
        page = browser.new_page(viewport=viewport, **options)
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{client.base_url.port}/")
        picture().save(tmp_path / "first.png")
        page.set_input_files("#file", tmp_path / "first.png")
        page.wait_for_selector("canvas")
        return page

    yield opened
    for context in browser.contexts:
        context.close()


def drag(page, box):
    """From the lower right corner to the upper left one."""
    page.locator("canvas").scroll_into_view_if_needed()
    area = page.locator("canvas").bounding_box()
    for x, y, button in [(*box[2:], page.mouse.down), (*box[:2], page.mouse.up)]:
        page.mouse.move(area["x"] + x / 280 * area["width"], area["y"] + y / 200 * area["height"])
        button()


def choose(page, file):
    """In place of a picture that has boxes."""
    page.set_input_files("#file", file)
    page.wait_for_selector("#boxes button", state="detached")


def shown(page):
    return page.text_content("#plain"), page.text_content("#steered")


def ask(page):
    page.click("#ask")
    page.wait_for_selector("#ask:enabled")
    return shown(page)


def in_view(page, selector):
    area, screen = page.locator(selector).bounding_box(), page.viewport_size
    assert 0 <= area["y"] <= screen["height"] - area["height"] + 1 and area["x"] + area["width"] <= screen["width"]
    return page.text_content(selector)


def test_boxes_drawn_on_a_turned_photo_give_the_plain_and_the_steered_answer(visit, model, tmp_path):
    photo, exif, requested = tmp_path / "photo.jpg", Image.Exif(), []
    exif[ExifTags.Base.Orientation] = 6
    picture(size=(200, 280)).save(photo, exif=exif, subsampling=0)
    with running(lambda: model, key="secret") as client:
        page = visit(NARROW, client)
        page.on("request", lambda request: requested.append(request))
        page.fill("#key", "secret")
        page.press("#key", "Tab")
        page.get_by_text(model.version).wait_for()
        drag(page, BOXES[0])
        choose(page, photo)
        for box in [[5, 5, 50, 50], BOXES[1]]:
            drag(page, box)
        page.get_by_text("Remove [1]").click()
        drag(page, BOXES[0])
        answers = ask(page)
    sent = [region["box"] for region in requested[-1].post_data_json["regions"]]
    assert sent == [pytest.approx(box, abs=2) for box in BOXES]
    regions = [Box(*box) for box in sent]
    assert answers == tuple(model.ask(photo, "What is [1]?", regions=regions, steer=steer) for steer in (False, True))
    assert answers[0] != answers[1] and model.version in page.text_content("#steered-note")
    assert all(request.url.startswith((page.url, "blob:", "data:")) for request in requested)


@pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])
def test_messages_and_answers_are_in_view_and_in_the_pages_own_words(visit, model, viewport, tmp_path):
    with running(lambda: model) as client:
        page = visit(viewport, client)
        assert ask(page) == ("", "") and "no box [1]. Draw the boxes" in in_view(page, "#error")
        drag(page, BOXES[0])
        page.fill("#choices", "cat, dog")
        assert ask(page) == ("", "") and "one on each line" in in_view(page, "#error")
        page.fill("#choices", "<b>cat</b>\n<i>dog</i>")
        assert set(ask(page)) <= {"<b>cat</b>", "<i>dog</i>"} and not page.locator("#answers b, #answers i").count()
        assert in_view(page, "#answers") and page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    assert ask(page) == ("", "") and "The server does not answer" in in_view(page, "#error")
    (tmp_path / "notes.txt").write_text("No picture")
    page.set_input_files("#file", tmp_path / "notes.txt")
    page.get_by_text("notes.txt is not a picture").wait_for()
    assert in_view(page, "#error")


def test_no_answer_stands_beside_a_picture_or_box_that_it_was_not_given_for(visit, tmp_path):
    page, held = visit(WIDE), []
    page.fill("#choices", "cat\ndog")
    drag(page, BOXES[0])
    assert all(ask(page))
    drag(page, BOXES[1])
    assert shown(page) == ("", "")
    page.route(CHAT, lambda route: held.append(route))
    with page.expect_request(CHAT):
        page.click("#ask")
    picture(1).save(tmp_path / "second.png")
    with page.expect_event("requestfailed"):
        choose(page, tmp_path / "second.png")
    assert shown(page) == ("", "") and page.is_enabled("#ask") and not page.text_content("#error")


def test_a_swipe_a_pinch_and_a_slip_draw_no_box(visit):
    page = visit(NARROW, has_touch=True, is_mobile=True)
    touch, area = page.context.new_cdp_session(page), page.locator("canvas").bounding_box()

    def boxes_after(*fingers):
        for kind, share in [("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1)]:
            points = [
                {"id": number, "x": area["x"] + x + share * dx, "y": area["y"] + y + share * dy}
                for number, (x, y, dx, dy) in enumerate(fingers)
            ]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return page.locator("#boxes button").count()

    swipes, slip = [(100, 190, 28, -170), (20, 60, 200, 12)], (50, 50, 9, 9)
    assert [boxes_after(finger) for finger in [*swipes, slip, (20, 20, 90, 70)]] == [0, 0, 0, 1]
    assert boxes_after((20, 20, 60, 60), (250, 190, -60, -60)) == 1


def test_what_is_shown_is_what_is_sent(visit, tmp_path):
    page, exif = visit(WIDE), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture().save(tmp_path / "turned.webp", exif=exif, lossless=True)
    drag(page, BOXES[0])
    choose(page, tmp_path / "turned.webp")
    page.fill("#question", "What is this?")
    page.fill("#choices", "cat\ndog")
    with page.expect_request(CHAT) as request:
        ask(page)
    urls = [
        request.value.post_data_json["messages"][0]["content"][0]["image_url"]["url"],
        page.evaluate("canvas.toDataURL()"),
    ]
    sent, seen = (Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls)
    assert not sent.getexif() and sent.width / sent.height == pytest.approx(seen.width / seen.height, abs=0.01)
    assert sent.getpixel((5, 5)) == pytest.approx(seen.getpixel((5, 5)), abs=2)
    assert page.text_content("#steered-title") == "Not steered" and "no box" in page.text_content("#steered-note")
