"""Good files with seeded faults in them give Items that can be stored and drawn, or a UserError."""

import copy
import io
import json
import re
from contextlib import suppress
from random import Random

import pytest
from PIL import Image

from csteer import Mask, UserError
from csteer.datasets import load_items
from csteer.datasets.records import item_from_record, item_to_record
from csteer.datasets.request import BadRecords, Request, Survey
from csteer.pictures.masks import decode_mask
from csteer.pictures.media import open_picture
from csteer.pictures.overlay import MarkStyle
from csteer.pictures.render import render
from csteer.pictures.video import open_clip
from tests.clips import write_clip

ROUNDS = 120
SIZE = (40, 30)
NUMBERS = [0, -1, 1, 2, 0.5, 29.9, 41, 90, 1e-320, 1e308, -1e308, 10**30, 10**400, float("nan"), float("inf")]
TEXTS = ["", " ", "1", ".", "..", "/", "_", "[1]", "[9]", "<0>", "\0", "\ud83d", "\u00e9\u732b", "x" * 300, "a.png"]
VALUES = [*NUMBERS, *TEXTS, None, True, [], {}, [[]], [None], [[1, 2], [3]], {"size": [30, 40]}, [1, 2, 3, 4]]
TOKENS = [*map(str, NUMBERS), *TEXTS, "\n", "\r", ": ", "[", "&a", "*a", "!!x", "<", "</object>", "&x;", '"']

RLE = {"size": [30, 40], "counts": [900, 200, 100]}
RECORD = {
    "id": "a",
    "images": ["a.png"],
    "regions": [
        {"label": 1, "box": [1, 1, 9, 9]},
        {"label": 2, "point": [20, 5], "frame": 0},
        {"mask": RLE},
        {"mask": [[2, 20, 9, 20, 9, 28]]},
        {"mask": "a.png"},
    ],
    "question": "[1] or [2]?",
    "choices": ["[1]", "[2]"],
    "answer": "[2]",
    "group": "g",
    "width": 40,
}
CLIP_RECORD = {
    "id": 1,
    "video": "frames",
    "fps": 2,
    "marked": True,
    "plain": "frames",
    "question": "<1>?",
    "answer": "A",
}
COCO = {
    "info": {"contributor": "Label Studio"},
    "images": [{"id": 1, "file_name": "a.png", "width": 40, "height": 30}],
    "categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "owl"}],
    "annotations": [
        {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "attributes": {"rotation": 30}},
        {"id": 2, "image_id": 1, "category_id": 2, "segmentation": RLE, "iscrowd": 0},
        {"id": 3, "image_id": 1, "category_id": 2, "segmentation": [[2, 20, 9, 20, 9, 28]], "bbox": [2, 20, 7, 8]},
    ],
}
YOLO = {
    "data.yaml": "path: .\ntrain: [list.txt]\nval: .\nnames:\n  0: dog\n  1: owl\n",
    "list.txt": "./a.png\n",
    "a.txt": "0 0.2 0.2 0.3 0.3\n1 0.6 0.6 0.9 0.6 0.9 0.9\n",
}
VOC = (
    '<?xml version="1.0" encoding="utf-8"?><annotation><filename>a.png</filename><size><width>40</width></size>'
    "<object><name>dog</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes></object><object>"
    "<name>owl</name><polygon><x1>20</x1><y1>9</y1><x2>39</x2><y2>9</y2><x3>39</x3><y3>29</y3></polygon></object>"
    "</annotation>"
)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def with_other_values(document, random):
    document = copy.deepcopy(document)
    for _ in range(random.randint(1, 2)):
        holder, key = random.choice(list(places(document)))
        if random.random() < 0.15:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(random.choice(VALUES))
    return json.dumps(document)


def with_other_words(text, random):
    words = re.findall(r"[\w.]+|.", text, flags=re.DOTALL)
    numbers = [place for place, word in enumerate(words) if word[0].isdigit()]
    for _ in range(random.randint(1, 2)):
        words[random.choice(numbers if numbers and random.random() < 0.5 else range(len(words)))] = random.choice(
            TOKENS
        )
    return "".join(words)


def faulty_json(document, random):
    return (
        with_other_values(document, random) if random.random() < 0.8 else with_other_words(json.dumps(document), random)
    )


def faulty_yolo(random):
    name = random.choice(list(YOLO))
    return YOLO | {name: with_other_words(YOLO[name], random)}


FORMATS = {
    "jsonl": ("a.jsonl", lambda random: {"a.jsonl": faulty_json(random.choice([RECORD, RECORD, CLIP_RECORD]), random)}),
    "coco": ("a.json", lambda random: {"a.json": faulty_json(COCO, random)}),
    "yolo": ("data.yaml", faulty_yolo),
    "voc": (".", lambda random: {"a.xml": with_other_words(VOC, random)}),
}


@pytest.mark.parametrize("dataset", FORMATS)
def test_a_faulty_file_gives_usable_items_or_a_users_error(tmp_path, dataset):
    (folder := tmp_path / "outer/data").joinpath("frames").mkdir(parents=True)
    for name in ("a.png", "frames/1.png"):
        Image.new("L", SIZE, 200).save(folder / name)
    path, generate = FORMATS[dataset]
    outcomes = set()
    for seed in range(ROUNDS):
        files = generate(Random(seed))
        if dataset == "yolo" and re.search(r"(?<![\w.])/", files["data.yaml"]):
            continue  # a folder outside the test's own
        for name, text in files.items():
            (folder / name).write_bytes(text.encode(errors="backslashreplace"))
        items = []
        try:
            items = load_items(dataset, Request("sample", folder, folder / path, survey=Survey(everything=True)))
            outcomes.add("read")
        except UserError as error:
            items = error.items if isinstance(error, BadRecords) else []
            outcomes.add("refused")
            assert str(error).encode(), seed
        for item in items[:1]:
            stored = json.dumps(item_to_record(item, str), ensure_ascii=False, allow_nan=False).encode()
            assert item_from_record(json.loads(stored), folder) == item, seed
            assert render(item, MarkStyle(), lambda *_: SIZE).pictures, seed
    assert outcomes == {"read", "refused"}


def damaged(content, random):
    content = bytearray(content[: random.randrange(len(content))] if random.random() < 0.2 else content)
    for _ in range(random.randint(0, 3) if content else 0):
        content[random.randrange(min(len(content), random.choice([200, 10**6])))] = random.choice([0, 1, 2, 8, 255])
    return bytes(content)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind, mode", [("PNG", "P"), ("PNG", "I;16"), ("JPEG", "RGB"), ("TIFF", "F"), ("WEBP", "RGBA")]
)
def test_a_damaged_picture_gives_pixels_or_a_users_error(tmp_path, kind, mode):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.linear_gradient("L").resize(SIZE).convert(mode).save(good := io.BytesIO(), kind, exif=exif)
    read = 0
    for seed in range(ROUNDS // 4):
        (path := tmp_path / str(seed)).write_bytes(damaged(good.getvalue(), Random(seed)))
        with suppress(UserError):
            read += open_picture(path).mode == "RGB"
        with suppress(UserError):
            assert decode_mask(Mask(path), SIZE).shape == SIZE[::-1]
    assert 0 < read < ROUNDS // 4


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
def test_a_damaged_video_gives_frames_or_a_users_error(tmp_path, name):
    good, read = write_clip(tmp_path / name, 12).read_bytes(), 0
    for seed in range(ROUNDS // 10):
        (path := tmp_path / f"{seed}{name}").write_bytes(damaged(good, Random(seed)))
        with suppress(UserError):
            clip = open_clip(path)
            read += all(frame.size == clip.size for frame in clip.read(range(len(clip.times))))
    assert read
