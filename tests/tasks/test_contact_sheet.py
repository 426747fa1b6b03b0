from PIL import Image

from csteer import Point
from csteer.items.item import Item
from csteer.pictures.overlay import MarkStyle
from csteer.tasks.check import caption, contact_sheet


def test_each_view_appears_once_and_at_most_24(tmp_path):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "a.png")
    items = [Item(str(n), "?", "!", images=(tmp_path / "a.png",), regions=(Point(5 + n // 2, 9),)) for n in range(60)]
    for given, columns, rows in ((items[:4], 2, 1), (items, 4, 6)):
        contact_sheet(given, MarkStyle(), tmp_path / "sheet.png", {})
        with Image.open(tmp_path / "sheet.png") as sheet:
            assert sheet.size == (400 * columns, 556 * rows)
            assert sheet.getpixel((sheet.width - 20, sheet.height - 180)) == (255, 0, 0)


def test_a_caption_names_the_marks_and_shows_each_type_of_question_with_its_answer():
    asked = [Item(f"7-{n}", f"{kind} {n}?", "Yes", category=kind) for n, kind in enumerate(["same", "same", "left"])]
    lines = caption(asked, {"1": "dog", "2": "owl"}, turn=1)
    assert lines == ["7-0", "[1] dog, [2] owl", "left 2? \u2192 Yes", "same 0? \u2192 Yes"]
