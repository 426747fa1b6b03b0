import json
import os
from unittest.mock import patch

import pytest

from csteer.files import read_jsonl, write_jsonl
from csteer.registry import load
from csteer.registry.pyfunc import Served
from csteer.steered import SteeredModel
from tests.made_up_versions import CITING, REGION_RECORDS, REGIONS, data_url, make_version, picture
from tests.workspaces import Workspace, csteer

PREDICT = ["predict", "q.jsonl", "--vectors", "version", "--out", "out/a.jsonl", "--max-tokens", 3]


def record(number, **changes):
    return {"id": number, "image": "a.png", "regions": REGION_RECORDS, "question": f"{CITING} {number}"} | changes


@pytest.fixture
def folder(tmp_path, tiny_model):
    make_version(tmp_path / "version", tiny_model())
    picture().save(tmp_path / "a.png")
    write_jsonl(tmp_path / "q.jsonl", map(record, range(10)))
    return Workspace(tmp_path)


def asked_during(folder, *options):
    with patch.object(SteeredModel, "prepare", autospec=True, side_effect=SteeredModel.prepare) as prepare:
        folder.run(*PREDICT, *options)
    return [int(call.args[1].question.split()[-1]) for call in prepare.call_args_list]


def test_each_line_is_what_ask_gives_and_a_bad_record_costs_only_its_own(folder):
    records = [record(0), record(1, image="b.png"), record(0), record(3, choices=["[1]", "[2]"], answer="[1]"), [4]]
    lines = [*(json.dumps(one).encode() for one in records), b"", b'{"id": 5,', '{"id": "é"}'.encode("latin-1")]
    (folder.root / "q.jsonl").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join([*lines, json.dumps(record(8)).encode()]))
    assert "Answered 3 of 8" in folder.run(*PREDICT, "--compare")
    answers = read_jsonl(folder.root / "out/a.jsonl")
    assert [line["id"] for line in answers] == ["0", "1", "0", "3", None, None, None, "8"]
    causes = [
        "line 2: ",
        "line 3: line 1 has the same id",
        "line 5: a record",
        "line 7: it is not JSON",
        "line 8: it is not UTF-8",
    ]
    errors = [line["error"] for line in answers if "error" in line]
    assert all(error.startswith(cause) for error, cause in zip(errors, causes, strict=True))
    options = ["--regions", json.dumps(REGION_RECORDS), "--vectors", "version", "--max-tokens", 3, "--compare"]
    assert answers[0] == {"id": "0"} | folder.json("ask", "a.png", records[0]["question"], *options)


def test_a_killed_run_resumes_and_asks_again_only_what_is_missing_or_changed(folder):
    out = folder.root / "out/a.jsonl"
    folder.run(*PREDICT)
    whole = out.read_bytes()
    out.write_bytes(b"".join(whole.splitlines(keepends=True)[:8])[:-20])
    assert asked_during(folder) == [7, 8, 9] and out.read_bytes() == whole
    assert asked_during(folder) == []
    write_jsonl(folder.root / "q.jsonl", [record(10), record(0, question="What is [1]? 0"), *map(record, range(1, 10))])
    assert asked_during(folder) == [10, 0]
    assert [line["id"] for line in read_jsonl(out)] == ["10", *map(str, range(10))]
    assert (folder.root / "out/a.replaced.jsonl").read_bytes() == whole.splitlines(keepends=True)[0]


def test_answers_are_written_as_they_come(folder):
    complete, steps = SteeredModel.complete, iter([True, False])

    def once(model, replies):
        if not next(steps):
            raise OSError(5, "Input/output error", "device")
        return complete(model, replies)

    with patch.object(SteeredModel, "complete", once):
        folder.error(*PREDICT)
    assert asked_during(folder) == [8, 9]


def test_a_pictures_records_are_asked_together_and_written_in_their_own_order(folder):
    picture(1).save(folder.root / "b.png")
    write_jsonl(folder.root / "q.jsonl", [record(number, image="ab"[number % 2] + ".png") for number in range(10)])
    assert asked_during(folder) == [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]
    model, lines = load(folder.root / "version"), read_jsonl(folder.root / "out/a.jsonl")
    alone = [model.ask(picture(n % 2), f"{CITING} {n}", regions=REGIONS, max_tokens=3) for n in range(10)]
    assert [(line["id"], line["answer"]) for line in lines] == [(str(n), answer) for n, answer in enumerate(alone)]


def test_no_file_is_overwritten_and_no_two_versions_are_mixed(folder, tiny_model):
    out = folder.root / "out/a.jsonl"
    assert "questions' own file" in folder.error(*PREDICT, "--out", "q.jsonl")
    assert "no run to resume" in folder.error(*PREDICT, "--out", "a.png")
    folder.run(*PREDICT)
    whole = out.read_bytes()
    assert "other options" in folder.error(*PREDICT, "--compare")
    write_jsonl(folder.root / "q.jsonl", [record(20)])
    assert "answers other questions" in folder.error(*PREDICT)
    make_version(folder.root / "version", tiny_model(), seed=1)
    assert "another version" in folder.error(*PREDICT)
    assert out.read_bytes() == whole


def test_no_answer_is_traded_for_an_error(folder):
    out, photo = folder.root / "out/a.jsonl", folder.root / "a.png"
    folder.run(*PREDICT)
    whole, answers = out.read_bytes(), read_jsonl(out)
    photo.rename(folder.root / "away")
    assert "10 cannot be asked now" in csteer(*PREDICT, cwd=folder.root).stderr and out.read_bytes() == whole
    (folder.root / "away").rename(photo)
    write_jsonl(folder.root / "q.jsonl", [record(0, question="What is [9]? 0"), *map(record, range(1, 10))])
    folder.run(*PREDICT)
    edited, *others = read_jsonl(out)
    assert "[9] has no region" in edited.pop("stale") and [edited, *others] == answers
    write_jsonl(folder.root / "q.jsonl", map(record, range(10)))
    assert asked_during(folder) == [] and out.read_bytes() == whole


def test_other_questions_under_the_same_ids_are_refused(folder):
    folder.run(*PREDICT)
    whole = (folder.root / "out/a.jsonl").read_bytes()
    tuesday = [record(number, question="What is [2]?") for number in range(10)]
    mostly_tuesday = [record(0), *tuesday[1:]]
    for name, records in [("tue.jsonl", mostly_tuesday), ("q.jsonl", mostly_tuesday), ("q.jsonl", tuesday)]:
        write_jsonl(folder.root / name, records)
        assert "answers other questions" in folder.error("predict", name, *PREDICT[2:])
    write_jsonl(folder.root / "renamed.jsonl", map(record, range(10)))
    folder.run("predict", "renamed.jsonl", *PREDICT[2:])
    assert (folder.root / "out/a.jsonl").read_bytes() == whole


def test_another_runs_output_that_is_put_back_is_not_taken_for_this_ones(folder):
    folder.run(*PREDICT)
    monday = (out := folder.root / "out/a.jsonl").rename(folder.root / "monday.jsonl")
    write_jsonl(folder.root / "q.jsonl", [record(number, question="What is [2]?") for number in range(10)])
    folder.run(*PREDICT)
    monday.replace(out)
    assert "not the one that was written" in folder.error(*PREDICT)


def test_a_picture_that_is_replaced_under_the_same_size_and_time_is_asked_about_again(folder):
    write_jsonl(folder.root / "q.jsonl", [record(0, image="a.bmp", choices=["[1]", "[2]"])])
    answers = []
    for seed in (1, 2):
        picture(seed).save(folder.root / "a.bmp")
        os.utime(folder.root / "a.bmp", (1, 1))
        folder.run(*PREDICT)
        answers += read_jsonl(folder.root / "out/a.jsonl")
    assert answers[0]["probabilities"] != answers[1]["probabilities"]


def test_the_output_keeps_its_link_and_its_mode_and_is_no_pipe(folder):
    private, link, pipe = (folder.root / name for name in ("private.jsonl", "link.jsonl", "pipe"))
    private.touch(0o600)
    link.symlink_to(private)
    folder.run(*PREDICT, "--out", link)
    assert link.is_symlink() and len(read_jsonl(private)) == 10 and private.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    assert "ordinary file" in folder.error(*PREDICT, "--out", pipe) and pipe.is_fifo()


def test_each_gives_an_answer_for_every_region_here_and_in_mlflow(folder):
    asked = {"question": "What is [1]?", "choices": ["Cat", "Dog"], "each": True}
    write_jsonl(folder.root / "q.jsonl", [record(0, **asked), record(1), record(2, each="yes")])
    folder.run(*PREDICT, "--compare")
    each, whole, bad = read_jsonl(folder.root / "out/a.jsonl")
    model = load(folder.root / "version")
    steered, plain = (
        model.ask_each(picture(), "What is [1]?", REGIONS, ["Cat", "Dog"], steer=s) for s in (True, False)
    )
    assert each == {"id": "0", "answers": [answer.to_json(other) for answer, other in zip(steered, plain, strict=True)]}
    assert "answer" in whole and "true or false" in bad["error"] and asked_during(folder, "--compare") == []
    served = Served(model).predict(asked | {"image": data_url(picture()), "regions": REGION_RECORDS})
    assert served == {"answers": [answer.to_json() for answer in steered]}
