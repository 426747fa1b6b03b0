import json
from unittest.mock import patch

import pytest

from csteer.files import read_jsonl, write_jsonl
from csteer.steered import SteeredModel
from tests.made_up_versions import CITING, REGION_RECORDS, make_version, picture
from tests.workspaces import Workspace

PREDICT = ["predict", "q.jsonl", "--vectors", "version", "--out", "out/a.jsonl", "--max-tokens", 3]


def record(number, **changes):
    return {"id": number, "image": "a.png", "regions": REGION_RECORDS, "question": f"{CITING} {number}"} | changes


@pytest.fixture
def folder(tmp_path, tiny_model):
    make_version(tmp_path / "version", tiny_model())
    picture().save(tmp_path / "a.png")
    write_jsonl(tmp_path / "q.jsonl", map(record, range(10)))
    return Workspace(tmp_path)


def asked_during(folder):
    with patch.object(SteeredModel, "begin", autospec=True, side_effect=SteeredModel.begin) as begin:
        folder.run(*PREDICT)
    return [int(call.args[1].question.split()[-1]) for call in begin.call_args_list]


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
        "line 8: it is not JSON",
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


def test_answers_are_written_as_they_come(folder):
    complete, steps = SteeredModel.complete, iter([True, False])

    def once(model, replies):
        if not next(steps):
            raise OSError(5, "Input/output error", "device")
        return complete(model, replies)

    with patch.object(SteeredModel, "complete", once):
        folder.error(*PREDICT)
    assert asked_during(folder) == [8, 9]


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
