import shutil
from pathlib import Path

import pytest
from PIL import Image

from csteer import Box, Mask, Point, UserError
from csteer.datasets.records import (
    item_files,
    item_from_record,
    item_to_record,
    read_items,
    region_from_record,
    write_items,
)
from csteer.files import content_digest
from csteer.items.item import Item
from csteer.items.regions import label_regions
from csteer.pictures.identity import content_ids, side_key

RECORD = {"id": "a", "image": "a.jpg", "question": "Why?", "answer": "So."}
BASE = Path("data")


def test_every_field_survives_a_round_trip():
    regions = Box(1, 2, 3, 4, label="1"), Point(5, 6, label="A", frame=1), Mask(BASE / "m.png", label="2")
    shared = dict(regions=regions, choices=("x", "y"), marked=True, category="c", group="g", sources=("s",))
    for item in (
        Item("a", "?", "x", images=(BASE / "a", BASE / "b"), plain=(BASE / "c", BASE / "d"), rubric="vip", **shared),
        Item("b", "?", "x", video=BASE / "v", fps=2.5, plain=(BASE / "w",), **shared),
    ):
        assert item_from_record(item_to_record(item, lambda path: path.name), BASE) == item
    assert item_to_record(item_from_record(RECORD | {"group": None}, BASE), lambda path: path.name) == RECORD


def test_spellings_of_one_group_do_not_split_it():
    groups = ["caf\u00e9", " cafe\u0301 ", 7, 7.0, "7", ""]
    assert {item_from_record(RECORD | {"group": group}, BASE).group for group in groups} == {"caf\u00e9", "7", None}


def test_missing_labels_are_numbered_in_order():
    regions = label_regions([Point(1, 1), Point(2, 2, label=2), Point(3, 3), Point(4, 4, label=0)])
    assert [region.label for region in regions] == ["1", "2", "3", "0"]


def test_an_untrusted_request_cannot_name_a_file():
    with pytest.raises(UserError, match="cannot name a mask file"):
        region_from_record({"mask": "m.png"}, None)
    assert region_from_record({"mask": [1, 1, 5, 1, 5, 5], "label": 3.0}, None) == Mask([1, 1, 5, 1, 5, 5], label="3")


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"choises": []}, 'did you mean "choices"'),
        ({"regions": [{"bbox": [1, 2, 3, 4]}]}, 'did you mean "box"'),
        ({"regions": [{"box": [1, 2, 3]}]}, r"\[x0, y0, x1, y1\]"),
        ({"regions": [{"box": [1, 2, 3, 4], "point": [1, 2]}]}, "exactly one"),
        ({"video": "v.mp4"}, "exactly one"),
        ({"answer": None}, "`answer` is missing"),
        ({"marked": "false"}, "true or false"),
        ({"choices": "a, b"}, "a list"),
        ({"plain": "b.jpg"}, "without `marked`"),
        ({"rubric": "strict"}, "`rubric` has \"strict\"; give 'score', "),
        ({"question": float("nan")}, "`question` has NaN; give text"),
        ({"id": " "}, "a name or a number"),
        ({"image": 5}, "`image` has 5; give a file's path"),
        ({"regions": [{"point": [1, "2"]}]}, '`point` has "2"; give a finite number, without quotes'),
        ({"regions": [{"point": [1, 10**400]}]}, "a finite number"),
        ({"regions": [{"point": [1, 2], "frame": 0.5}]}, "a whole number"),
        ({"regions": [{"mask": 5}]}, "`mask` has 5"),
        ({"regions": [[1, 2]]}, "a region is .* write it as a JSON object"),
        ({"fps": 2}, "without `video`"),
    ],
)
def test_a_bad_record_names_its_fault(change, cause):
    with pytest.raises(UserError, match=cause):
        item_from_record(RECORD | change, BASE)


def test_a_declared_size_must_be_the_upright_one(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    assert item_from_record(RECORD | {"width": 20, "height": 40}, tmp_path).id == "a"
    with pytest.raises(UserError, match=r"40x20 .* 20x40"):
        item_from_record(RECORD | {"width": 40, "height": 20}, tmp_path)


def test_a_written_folder_stands_alone_and_does_not_depend_on_its_source(tmp_path):
    for name in ("here", "there"):
        source = tmp_path / f"{name}-source"
        source.mkdir()
        for number in (9, 10):
            Image.new("L", (4, 4), number).save(source / f"{number}.png")
        items = [
            Item("a", "?", "!", images=(source / "9.png",), regions=(Mask(source / "10.png", label="1"),)),
            Item("b", "?", "!", video=source),
        ]
        identities = [(side_key(item), content_ids(item)) for item in items]
        write_items(items, tmp_path / name)
        shutil.rmtree(source)
    read = read_items(tmp_path / "there")
    assert [(side_key(item), content_ids(item)) for item in read] == identities
    assert [path.exists() for item in read for path in item_files(item)] == [True] * 3
    assert content_digest(tmp_path / "here") == content_digest(tmp_path / "there")
