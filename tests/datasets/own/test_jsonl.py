import json
import pickle
import unicodedata

import pytest
from PIL import Image

from csteer import Box, Point, UserError
from csteer.datasets import load_items
from csteer.datasets.request import BadRecords, Request, Survey, in_draw_order

RECORD = {
    "id": "a",
    "image": "my photos/café.png",
    "regions": [{"label": 1, "box": [10, 20, 90, 140]}, {"label": 2, "point": [200, 80]}],
    "question": "Which is red,\u2028[1] or [2]?",
    "choices": ["[1]", "[2]"],
    "answer": "[2]",
}


def lines(*changes):
    return "".join(json.dumps(RECORD | change, ensure_ascii=False) + "\n" for change in changes)


def loaded(folder, text, encoding="utf-8", **request):
    (folder / "my photos").mkdir(parents=True, exist_ok=True)
    Image.new("L", (300, 200)).save(folder / RECORD["image"])
    (folder / "items.jsonl").write_bytes(text.encode(encoding))
    return load_items("jsonl", Request("sample", folder, folder, **request))


def test_the_way_a_file_was_saved_changes_nothing(tmp_path):
    (item,) = loaded(tmp_path, lines({}))
    assert item.regions == (Box(10, 20, 90, 140, label="1"), Point(200, 80, label="2"))
    assert loaded(tmp_path, f"\n{lines({})} \n".replace("\n", "\r\n"), "utf-8-sig") == [item]
    assert loaded(tmp_path, lines({}), "utf-16") == [item]
    assert loaded(tmp_path, lines({"image": unicodedata.normalize("NFD", "my photos\\café.png")})) == [item]


def test_every_bad_record_is_reported_with_its_line_and_id(tmp_path):
    faults = {
        "outside the 300x200": {"regions": [{"box": [10, 20, 90, 400]}, {"point": [5, 5]}]},
        "mask is empty": {"regions": [{"mask": {"size": [200, 300], "counts": [60000]}}, {"point": [5, 5]}]},
        "not among the choices": {"answer": "B"},
        "cites [3]": {"question": "Is [3] red?"},
        "does not exist": {"image": "gone.png"},
        "all different": {"choices": ["[2]", "[2]"]},
        "question is empty": {"question": " "},
        "cites frame <2>": {"image": None, "video": "my photos", "question": "At <2>?"},
        'did you mean "group"': {"groups": "x"},
    }
    bad = [change | {"id": f"r{line}"} for line, change in enumerate(faults.values(), start=3)]
    with pytest.raises(BadRecords) as raised:
        loaded(tmp_path, lines({}) + "\n" + lines(*bad, {}) + '{"id": \n{"id": 1, "id": 2}')
    error = pickle.loads(pickle.dumps(raised.value))
    *named, repeated, broken, twice = error.problems
    for line, (problem, cause) in enumerate(zip(named, faults, strict=True), start=3):
        assert problem.startswith(f"line {line} (id r{line}): ") and cause in problem
    assert repeated.startswith("line 12 (id a): line 1 has the same id")
    assert broken.startswith("line 13: the line is not JSON") and "appears twice" in twice
    assert [item.id for item in error.items] == ["a"]
    assert "and 2 more" in str(error) and "csteer check" in str(error)


def test_marks_that_are_drawn_in_need_no_regions(tmp_path):
    assert loaded(tmp_path, lines({"regions": None, "marked": True}))[0].marked


@pytest.mark.parametrize(
    "text, encoding, cause",
    [
        (lines({"question": "\u00e9?"}), "cp1252", "UTF-8"),
        (json.dumps([RECORD]), "utf-8", "not JSON Lines"),
        ("\n", "utf-8", "no records"),
    ],
)
def test_a_wrong_kind_of_file_is_named(tmp_path, text, encoding, cause):
    with pytest.raises(UserError, match=cause):
        loaded(tmp_path, text, encoding)


def test_the_draw_takes_whole_pictures_wherever_the_data_lies(tmp_path):
    draws = []
    for folder in (tmp_path / "here", tmp_path / "there"):
        folder.mkdir()
        for number in range(8):
            Image.new("L", (300, 200)).save(folder / f"{number}.png")
        text = lines(*({"id": number, "image": str(folder / f"{number % 8}.png")} for number in range(16)))
        draws.append([item.id for item in loaded(folder, text, size=3)])
    assert draws[0] == draws[1] and len(draws[0]) == 6


@pytest.mark.parametrize(
    "value, cause", [('"Is [1] \\ud83d?"', "half a character"), ("[" * 2000 + "]" * 2000, "nested over 200 deep")]
)
def test_text_that_nothing_later_could_take_is_refused(tmp_path, value, cause):
    with pytest.raises(BadRecords, match=cause):
        loaded(tmp_path, lines({"question": "?"}).replace('"?"', value))


def test_a_build_checks_what_it_draws_and_a_survey_everything(tmp_path):
    text = lines({}, *({"id": number, "image": f"{number}.png"} for number in range(3)))
    seed = next(seed for seed in range(99) if in_draw_order("a012", Request("sample", tmp_path, seed=seed))[0] == "a")
    assert [item.id for item in loaded(tmp_path, text, size=1, seed=seed)] == ["a"]
    with pytest.raises(BadRecords, match="3 bad records"):
        loaded(tmp_path, text, size=1, seed=seed, survey=Survey(everything=True))
