from PIL import Image

from csteer import Point
from csteer.items.item import Item
from csteer.pictures.contact_sheet import contact_sheet
from csteer.pictures.overlay import MarkStyle


def test_each_view_appears_once_and_at_most_24(tmp_path):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "a.png")
    items = [Item(str(n), "?", "!", images=(tmp_path / "a.png",), regions=(Point(5 + n // 2, 9),)) for n in range(60)]
    for given, columns, rows in ((items[:4], 2, 1), (items, 4, 6)):
        contact_sheet(given, MarkStyle(), lambda *_: (64, 64), tmp_path / "sheet.png")
        with Image.open(tmp_path / "sheet.png") as sheet:
            assert sheet.size == (400 * columns, 428 * rows)
            assert sheet.getpixel((sheet.width - 20, sheet.height - 50)) == (255, 0, 0)
