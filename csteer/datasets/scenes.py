"""Generated pictures and clips of up to four shapes, each of its own colour and form, with shuffled labels."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice, product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from csteer.datasets.request import Request
from csteer.errors import UserError
from csteer.files import digest, kept_file
from csteer.items.item import Item
from csteer.items.regions import Box, Point, Region
from csteer.pictures.masks import bounds_of, encode_mask
from csteer.pictures.media import encoded

SIDE, FRAMES, FPS = 512, 4, 2.0
COLORS = {"red": (220, 30, 30), "blue": (30, 70, 220), "green": (30, 160, 50), "yellow": (245, 215, 20)}
FORMS = ("circle", "square", "triangle", "star")
DEFAULT_SIZE = {"sample": 48, "evaluate": 360}
_MIXES = list(product((4, 2, 3), ("point", "box", "mask")))  # how many shapes are marked, and how


@dataclass(frozen=True)
class Shape:
    label: str
    color: str
    form: str
    x: int
    y: int
    radius: int

    @property
    def sentence(self) -> str:
        return f"[{self.label}] is a {self.color} {self.form}."


Wording = tuple[str, str, tuple[str, ...]]  # text, answer, choices


def _about_each(attribute: str, word: str, options: tuple[str, ...]) -> Callable[[list[Shape]], list[Wording]]:
    choices = tuple(option.capitalize() for option in options)
    text = f"What is the {word} of the object marked [{{}}]? Answer with one word."
    return lambda shapes: [(text.format(s.label), getattr(s, attribute).capitalize(), choices) for s in shapes]


QUESTIONS: dict[str, Callable[[list[Shape]], list[Wording]]] = {
    "color": _about_each("color", "color", tuple(COLORS)),
    "shape": _about_each("form", "shape", FORMS),
    "open": lambda shapes: [
        (f"What color and shape is the object marked [{s.label}]?", s.sentence, ()) for s in shapes
    ],
    "describe": lambda shapes: [
        ("What is the color and shape of each numbered object?", " ".join(s.sentence for s in shapes), ())
    ],
}


def load(name: str, request: Request) -> list[Item]:
    questions = request.question_types(QUESTIONS, "color" if request.prefer == "choices" else "describe")
    if request.path:
        raise UserError(f"scenes are generated, so {request.role}.path must be null; or set {request.role}.dataset")
    size = request.size or DEFAULT_SIZE[request.role]
    frames = FRAMES if name == "scenes-video" else 1
    # A fit on four points alone would learn to expect them.
    is_mixed = name == "scenes-mixed" or (request.role == "sample" and request.prefer == "choices")
    scenes = (list(_scene_items(request, number, questions, frames, is_mixed)) for number in count())
    if request.role == "sample":
        return [item for items in islice(scenes, size) for item in items]
    return list(islice((item for items in scenes for item in items), size))


def _scene_items(request: Request, number: int, questions: list[str], frames: int, is_mixed: bool) -> Iterator[Item]:
    rng = random.Random(f"{request.seed}/{request.role}/{number}")
    shapes = _place_shapes(rng)
    marked, kind = len(shapes), "point"
    if is_mixed:
        marked, kind = _MIXES[number % len(_MIXES)]
        shapes = shapes[: rng.randint(marked, len(shapes))]
    drift = [(rng.randint(-6, 6), rng.randint(-6, 6)) for _ in shapes]
    clip = [
        [replace(s, x=s.x + frame * dx, y=s.y + frame * dy) for s, (dx, dy) in zip(shapes, drift, strict=True)]
        for frame in range(frames)
    ]
    folder = request.scratch / "scenes" / digest(repr(clip))
    files = tuple(_picture(folder / f"{frame}.png", placed) for frame, placed in enumerate(clip))
    regions = tuple(
        replace(_region(s, kind), label=s.label, frame=frame)
        for frame, placed in enumerate(clip)
        for s in placed[:marked]
    )
    asked = [(name, *wording) for name in questions for wording in QUESTIONS[name](shapes[:marked])]
    for index, (name, text, answer, choices) in enumerate(asked):
        item = Item(f"{request.role}-{number}-{index}", text, answer, regions=regions, choices=choices, category=name)
        yield replace(item, images=files) if frames == 1 else replace(item, video=folder, fps=FPS)


def _region(shape: Shape, kind: str) -> Region:
    if kind == "point":
        return Point(shape.x, shape.y)
    picture = Image.new("RGB", (SIDE, SIDE))
    _draw(ImageDraw.Draw(picture), shape)
    pixels = np.asarray(picture.convert("L")) > 0
    return Box(*bounds_of(pixels)) if kind == "box" else encode_mask(pixels)


def _place_shapes(rng: random.Random) -> list[Shape]:
    centers = [(x, y) for x in (SIDE // 4, 3 * SIDE // 4) for y in (SIDE // 4, 3 * SIDE // 4)]
    drawn = zip(rng.sample(list(COLORS), 4), rng.sample(FORMS, 4), rng.sample(centers, 4), strict=True)
    return [
        Shape(str(label), color, form, x + rng.randint(-24, 24), y + rng.randint(-24, 24), rng.randint(68, 84))
        for label, (color, form, (x, y)) in enumerate(drawn, start=1)
    ]


def _picture(path: Path, shapes: list[Shape]) -> Path:
    def drawn() -> bytes:
        picture = Image.new("RGB", (SIDE, SIDE), "white")
        for shape in shapes:
            _draw(ImageDraw.Draw(picture), shape)
        return encoded(picture, "PNG")

    return kept_file(path, drawn)


def _draw(pen: ImageDraw.ImageDraw, shape: Shape) -> None:
    fill, center = COLORS[shape.color], complex(shape.x, shape.y)
    if shape.form == "circle":
        pen.circle((shape.x, shape.y), shape.radius, fill)
    elif shape.form == "star":
        tips = (center - 1j * shape.radius * (0.55 if k % 2 else 1.2) * 1j ** (0.4 * k) for k in range(10))
        pen.polygon([(tip.real, tip.imag) for tip in tips], fill)
    else:
        pen.regular_polygon((shape.x, shape.y, 1.2 * shape.radius), 4 if shape.form == "square" else 3, fill=fill)
