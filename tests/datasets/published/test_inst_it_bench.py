import shutil

import pytest

from csteer.datasets import load_items
from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.files import write_atomically
from tests.benchmark_files import embedded, png, write_parquet, write_zip
from tests.shared_data import DATA, needs_data

TABLE = "test-00000-of-00001.parquet"


@needs_data
def test_the_real_json_records(tmp_path):
    for file in (DATA / "inst-it/bench-sample").iterdir():
        shutil.copyfile(file, tmp_path / file.name)
    write_atomically(tmp_path / "images_vpt/001.jpg", png(1))
    (choice,), (opened,) = (
        load_items(name, Request("evaluate", tmp_path, tmp_path)) for name in ("inst-it-image-mc", "inst-it-image-oe")
    )
    assert choice.id != opened.id
    assert choice.choices[2] == choice.answer == opened.answer
    assert (choice.category, opened.category, opened.rubric) == ("Image MC", "Image OE", "inst-it")
    with pytest.raises(UserError, match="holds choice questions"):
        load_items("inst-it-image-oe", Request("evaluate", tmp_path, tmp_path / "image_multi_choices.json"))


def test_parquet_pictures_are_unpacked_once_and_repeated_choices_merge(tmp_path):
    choices = {"choice_a": "[2]", "choice_b": "[3]", "choice_c": "[2]", "choice_d": "Nothing"}
    row = {"question": "What does [1] hold?", "answer": "C", "image": embedded(7, "001.jpg"), **choices}
    write_parquet(tmp_path / "image_multi_choice" / TABLE, [row | {"question_id": f"001-0{n}"} for n in (1, 2)])
    write_zip(tmp_path / "images_raw.zip", ["images_raw/001.jpg"])
    first, second = load_items("inst-it-image-mc", Request("evaluate", tmp_path / "scratch", tmp_path))
    assert (first.choices, first.answer) == (("[2]", "[3]", "Nothing"), "[2]")
    assert first.images == second.images
    assert (first.images[0].read_bytes(), first.plain[0].read_bytes()) == (png(7), png(0))


def test_only_the_drawn_video_leaves_the_zip(tmp_path):
    rows = [
        {"question_id": f"{name}-01", "question": "At <2>?", "answer": "[1] sits.", "video_path": f"videos_vpt/{name}"}
        for name in ("001", "002")
    ]
    table = tmp_path / "video_open_ended" / TABLE
    write_parquet(table, rows)
    write_zip(tmp_path / "videos_vpt.zip", [f"{row['video_path']}/{n}.jpg" for row in rows for n in (1, 2)])
    (item,) = load_items("inst-it-video-oe", Request("evaluate", tmp_path / "scratch", table, size=1))
    assert sorted((tmp_path / "scratch").rglob("*.jpg")) == [item.video / "1.jpg", item.video / "2.jpg"]
    assert item.marked and not item.plain
