"""Writing for labelling tools: the answers as a COCO file, and where in a user's own file each class stands."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate, count
from typing import Any
from xml.sax.saxutils import escape

import msgspec

from csteer.datasets.own.coco_labels import CocoLabels
from csteer.datasets.own.labels import Labels
from csteer.labelling.answers import AnsweredPhoto, BoxLine

Extent = tuple[int, int]  # a start and an end


class CocoExport:
    """A COCO file keeps all that it had. Other labels get ids from 1, since some tools take 0 for no class."""

    def __init__(self, labels: Labels) -> None:
        self._coco = labels if isinstance(labels, CocoLabels) else None
        self._images: list[dict[str, Any]] = []
        self._annotations = list(self._coco.annotations) if self._coco else []
        self._category_ids = {name: number for number, name in enumerate(labels.classes, start=1)}
        self._no_class = -1 if "0" in map(str, labels.classes.values()) else 0

    def add(self, one: AnsweredPhoto) -> None:
        width, height = one.photo.size
        if width and not self._coco:
            self._images.append({"id": len(self._images) + 1, "file_name": one.name, "width": width, "height": height})
        for own, line in zip(one.photo.annotations, one.lines, strict=True):
            if self._coco:
                written = json.loads(bytes(self._annotations[own.place]))
                self._annotations[own.place] = _annotation({"category_id": self._no_class} | written, line)
            elif line["box"]:
                record: dict[str, Any] = {
                    "image_id": len(self._images),
                    "category_id": self._category_ids.get(line["given"], 0),
                }
                record["segmentation"] = own.mask.source if own.mask else []
                self._annotations.append(_annotation(record, line))

    def content(self) -> bytes:
        categories = [{"id": number, "name": name} for name, number in self._category_ids.items()]
        made = {"info": {}, "licenses": [], "images": self._images, "categories": categories}
        own = self._coco.sections if self._coco else {}
        return msgspec.json.encode(made | own | {"annotations": self._annotations})


def _annotation(record: dict[str, Any], line: BoxLine) -> msgspec.Raw:
    """With the answer, and with what COCO's readers need but a detector's results lack."""
    needed = {"id": line["id"], "iscrowd": 0, "segmentation": []}
    if line["box"]:
        x0, y0, x1, y1 = line["box"]
        needed |= {"bbox": [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)], "area": round((x1 - x0) * (y1 - y0), 2)}
    added: dict[str, Any] = {key: line[key] for key in ("answer", "doubt", "fitted", "error") if key in line}
    if line.get("probabilities"):
        added["probability"] = max(line["probabilities"].values())
    field = "attributes" if isinstance(record.get("attributes") or {}, dict) else "csteer_attributes"
    own = record.get(field) or {}
    prefixes = (f"csteer{number if number > 1 else ''}_" for number in count(1))  # an earlier question's stay
    prefix = next(prefix for prefix in prefixes if not any(key.startswith(prefix) for key in own))
    attributes = own | {prefix + key: value for key, value in added.items()}
    return msgspec.Raw(json.dumps(needed | record | {field: attributes}).encode())


def encoding_of(content: bytes) -> str:
    """One that keeps a byte order mark as a character, so that text and bytes stay in step."""
    if declared := re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", content):
        return declared[1].decode()
    found = json.detect_encoding(content).removesuffix("-sig")
    if found in ("utf-16", "utf-32"):
        return found + ("-le" if content[0] == 0xFF else "-be")
    return found


def class_as_written(dataset: str, name: str, class_id: Any, encoding: str) -> bytes:
    written = escape(name) if dataset == "voc" else json.dumps(class_id)
    return written.encode(encoding, errors="xmlcharrefreplace")


def class_spans(dataset: str, content: bytes, places: set[int]) -> dict[int, Extent]:
    """For the boxes at these places in a label file, the bytes that give their class."""
    encoding = encoding_of(content)
    text = content.decode(encoding)
    spans, characters, size = {}, 0, 0
    for place, (start, end) in _CLASS_FINDERS[dataset](text):
        if place in places and place not in spans:
            first = size + len(text[characters:start].encode(encoding))
            characters, size = end, first + len(text[start:end].encode(encoding))
            spans[place] = first, size
    return spans


def _yolo_classes(text: str) -> Iterator[tuple[int, Extent]]:
    lines = text.splitlines(keepends=True)
    for place, (line, start) in enumerate(zip(lines, accumulate(map(len, lines), initial=0), strict=False)):
        if number := re.search(r"[^\s,\ufeff]+", line):
            yield place, (start + number.start(), start + number.end())


_XML_MARKUP = re.compile(
    r"""<!--.*?-->|<!\[CDATA\[.*?]]>|<[?!][^>]*>|<(/?)(?:[\w.-]+:)?([^\s/>]+)(?:"[^"]*"|'[^']*'|[^>"'])*>""", re.DOTALL
)


def _voc_classes(text: str) -> Iterator[tuple[int, Extent]]:
    """An object's own <name>, not that of a part or an attribute. ElementTree does not say where an element stood."""
    inside: list[str] = []
    place, opened = -1, 0
    for markup in _XML_MARKUP.finditer(text):
        closes, tag = markup.groups()
        if closes:
            if inside[1:] == ["object", "name"]:
                yield place, (opened, markup.start())
            inside.pop()
        elif tag:
            place += tag == "object" and len(inside) == 1
            if not markup[0].endswith("/>"):
                inside.append(tag)
                opened = markup.end()


def _coco_classes(text: str) -> Iterator[tuple[int, Extent]]:
    start = _after_gap(text, 0)
    if text[start] == "{":  # else it is a detector's list
        start = next(value for key, value in _json_members(text, start) if key == "annotations")
    for place, (_, record) in enumerate(_json_members(text, start)):
        for key, value in _json_members(text, record):
            if key == "category_id":
                yield place, (value, _parse_at(text, value)[1])


_parse_at = json.JSONDecoder().raw_decode
_JSON_GAP = re.compile(r"[\s,:\ufeff]*")


def _after_gap(text: str, start: int) -> int:
    gap = _JSON_GAP.match(text, start)
    return gap.end() if gap else start


def _json_members(text: str, start: int) -> Iterator[tuple[str | None, int]]:
    """The key and the start of each value in the object or list that opens at `start`."""
    key, at = None, _after_gap(text, start + 1)
    while text[at] not in "]}":
        if text[start] == "{":
            key, end = _parse_at(text, at)
            at = _after_gap(text, end)
        yield key, at
        at = _after_gap(text, _parse_at(text, at)[1])


_CLASS_FINDERS = {"coco": _coco_classes, "yolo": _yolo_classes, "voc": _voc_classes}
