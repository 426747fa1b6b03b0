from dataclasses import replace

from PIL import Image

from csteer.items.item import Item
from csteer.pictures.identity import content_ids, side_key
from csteer.pictures.media import picture_id
from csteer.vectors import group_id


def picture(path, colour):
    Image.new("RGB", (4, 4), colour).save(path)
    return path


def test_the_side_follows_the_group_then_the_plain_picture(tmp_path):
    plain, marked = picture(tmp_path / "plain.png", "red"), picture(tmp_path / "marked.png", "blue")
    item = Item("a", "?", "!", images=(marked,), marked=True, plain=(plain,))
    assert side_key(item) == picture_id(plain)
    assert side_key(replace(item, plain=())) == picture_id(marked)
    grouped = replace(item, group="door", sources=("x",))
    assert side_key(grouped) == "group:door"
    assert content_ids(grouped) == {picture_id(plain), picture_id(marked), group_id("door"), "x"}


def test_a_frame_overlaps_its_folder_and_a_clip_its_copy(tmp_path):
    frames = [picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue")]
    assert content_ids(Item("a", "?", "!", video=tmp_path)) == set(map(picture_id, frames))
    for name, content in (("a", b"one"), ("b", b"one"), ("c", b"two")):
        (tmp_path / f"{name}.mp4").write_bytes(content)
    a, b, c = (side_key(Item(name, "?", "!", video=tmp_path / f"{name}.mp4")) for name in "abc")
    assert a == b != c
