from dataclasses import replace

import numpy as np
from PIL import Image

from csteer.items.item import Item
from csteer.pictures.identity import all_content_ids, content_ids, group_id, picture_id, side_key, unseen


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
    assert content_ids(grouped) > {picture_id(plain), picture_id(marked), group_id("door"), "x"}


def test_a_frame_overlaps_its_folder_and_a_clip_its_copy(tmp_path):
    frames = [picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue")]
    assert content_ids(Item("a", "?", "!", video=tmp_path)) == set(map(picture_id, frames))
    for name, content in (("a", b"one"), ("b", b"one"), ("c", b"two")):
        (tmp_path / f"{name}.mp4").write_bytes(content)
    a, b, c = (side_key(Item(name, "?", "!", video=tmp_path / f"{name}.mp4")) for name in "abc")
    assert a == b != c


def photo(seed):
    blobs = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(blobs).resize((320, 240), Image.Resampling.BICUBIC)


def saved(picture, path, **options):
    picture.save(path, **options)
    return Item(path.name, "?", "!", images=(path,))


def test_a_resized_or_re_saved_copy_is_the_same_picture(tmp_path):
    seen = all_content_ids(saved(photo(seed), tmp_path / f"{seed}.png") for seed in range(8))
    copies = [saved(photo(0), tmp_path / "a.jpg", quality=90), saved(photo(1).resize((200, 200)), tmp_path / "b.webp")]
    other = saved(photo(9), tmp_path / "c.png")
    assert unseen([*copies, other], seen) == [other]


def test_a_fixed_cameras_pictures_are_no_copies_of_each_other(tmp_path):
    items = []
    for number in range(12):
        (scene := photo(0)).paste("white", (20 * number, 100, 20 * number + 8, 108))
        items.append(saved(scene, tmp_path / f"{number}.png"))
    assert unseen(items, all_content_ids(items[:8])) == items[8:]
