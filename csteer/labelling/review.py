"""review.html: the most doubtful boxes in their context, and the label files that their corrections go into."""

import base64
import gzip
import hashlib
import heapq
import os
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from csteer.errors import UserError
from csteer.files import content_digest, digest
from csteer.items.item import grouped
from csteer.labelling.answers import AnsweredPhoto, BoxLine, LabelSet
from csteer.labelling.label_files import class_as_written, class_spans, encoding_of
from csteer.pictures.media import encoded, open_picture

MOST_BOXES = 1000
LEAST_DOUBT = 0.01
MOST_FILE_BYTES = 40_000_000  # the page asks for a larger label file when it saves, in place of holding it
CROP_PIXELS = 320
CONTEXT = 2.5  # a crop's side, over the box's longer one
LEAST_CONTEXT_PIXELS = 96


@dataclass(order=True)
class _Card:
    rank: tuple[bool, float, int]
    shown: dict[str, Any] = field(compare=False)  # what the page gets
    picture: Path = field(compare=False)
    label_file: Path = field(compare=False)
    labels_digest: str = field(compare=False)
    place: int = field(compare=False)


class Review:
    def __init__(self, boxes: LabelSet) -> None:
        self._dataset, self._folder, self._classes = boxes.dataset, boxes.folder, boxes.labels.classes
        self._path = Path(os.path.abspath(boxes.path))
        self._cards: list[_Card] = []  # a heap, with the least doubtful on top
        self._order = count()

    def add(self, one: AnsweredPhoto) -> None:
        """Boxes whose label is no choice come last, the least certain answer first."""
        twins = Counter[str]()
        for own, line in zip(one.photo.annotations, one.lines, strict=True):
            if "error" in line:
                continue
            doubt = line.get("doubt", 1 - max(line["probabilities"].values(), default=0))
            if doubt < LEAST_DOUBT:
                continue
            # The browser keeps a decision under this key, so it holds for a later page that shows the same box.
            box = digest([str(self._path), one.name, line["box"], own.given])
            twins[box] += 1
            key = f"csteer {box} {twins[box]}"
            rank = ("doubt" in line, doubt, -next(self._order))
            shown = _without_probabilities(line) | {"key": key, "id": str(line["id"])}  # JavaScript rounds long numbers
            card = _Card(rank, shown, one.photo.path, one.label_file, one.labels_digest, own.place)
            heapq.heappush(self._cards, card)
            if len(self._cards) > MOST_BOXES:
                heapq.heappop(self._cards)

    def page(self, asked: str, answered: int, errors: int) -> bytes:
        # A picture and its converted copy may share a label file, in which a box is corrected once.
        by_label = {(card.label_file, card.place): card for card in sorted(self._cards)}
        cards = sorted(by_label.values(), reverse=True)
        for path, on_picture in grouped(cards, lambda card: card.picture).items():
            pixels = open_picture(path)
            for card in on_picture:
                card.shown |= _in_context(pixels, card.shown["box"])
        audited = [card for card in cards if "doubt" in card.shown]
        what = "most doubtful" if audited or not cards else "least certain"
        summary = f"The {len(cards):,} {what} of {answered:,} boxes." if cards else "No box is in doubt."
        if errors:
            summary += f" {errors:,} more could not be asked about; labels.jsonl says why."
        data = {"boxes": [card.shown for card in cards], "classes": list(self._classes), **self._corrections(audited)}
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
        )
        page = templates.get_template("review.html")
        return page.render(name=self._path.name, summary=summary, asked=asked, data=data).encode(errors="replace")

    def _corrections(self, cards: list[_Card]) -> dict[str, Any]:
        """All that the page needs to write a label file with other classes and nothing else changed."""
        by_file = grouped(cards, lambda card: Path(os.path.abspath(card.label_file)))
        folder = os.path.commonpath([self._folder, *by_file])
        files = []
        for number, (path, in_file) in enumerate(by_file.items()):
            content = path.read_bytes()
            if {card.labels_digest for card in in_file} != {content_digest(path)}:
                raise UserError(f"{path} changed while it was being labelled; run this again, and the answers are kept")
            spans = class_spans(self._dataset, content, {card.place for card in in_file})
            for card in in_file:
                card.shown |= {"file": number, "span": spans[card.place]}
            files.append({"name": path.relative_to(folder).as_posix(), **_held(content)})
        spellings = {
            encoding: [list(class_as_written(self._dataset, *named, encoding)) for named in self._classes.items()]
            for encoding in {file["encoding"] for file in files}
        }
        download = f"{self._path.stem}.corrected.json" if self._dataset == "coco" else "corrected-labels.zip"
        return {"files": files, "spellings": spellings, "folder": folder, "download": download}


def _without_probabilities(line: BoxLine) -> dict[str, Any]:
    """The likeliest choices beside the given one stand for them."""
    shown = dict(line)
    others = [(name, share) for name, share in shown.pop("probabilities").items() if name != line["given"]]
    return shown | {"others": heapq.nlargest(2 if "doubt" in line else 3, others, key=lambda other: other[1])}


def _held(content: bytes) -> dict[str, str]:
    if len(content) > MOST_FILE_BYTES:
        return {"encoding": encoding_of(content), "sha256": _base64(hashlib.sha256(content).digest())}
    return {"encoding": encoding_of(content), "gzip": _base64(gzip.compress(content, 6, mtime=0))}


def _in_context(pixels: Image.Image, box: list[float]) -> dict[str, Any]:
    """A square around the box, kept inside the picture where it fits, and the box's place in it."""
    x0, y0, x1, y1 = box
    side = round(min(max(CONTEXT * max(x1 - x0, y1 - y0), LEAST_CONTEXT_PIXELS), max(pixels.size)))
    left, top = _crop_start(x0, x1, side, pixels.width), _crop_start(y0, y1, side, pixels.height)
    crop = pixels.crop((left, top, left + side, top + side))
    crop.thumbnail((CROP_PIXELS, CROP_PIXELS))
    outline = [round(length / side, 4) for length in (x0 - left, y0 - top, x1 - x0, y1 - y0)]
    return {"picture": _base64(encoded(crop, "JPEG", quality=80)), "outline": outline}


def _crop_start(low: float, high: float, side: int, length: int) -> int:
    if side > length:
        return (length - side) // 2
    return round(min(max((low + high - side) / 2, 0), length - side))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
