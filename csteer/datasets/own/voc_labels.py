"""Pascal VOC: an XML file for each picture."""

import os
from collections import defaultdict
from itertools import count, takewhile
from pathlib import Path
from typing import Any, ClassVar
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from csteer.datasets.own.labels import Labelled, Labels, Listing, Outline, spoken, turned
from csteer.datasets.request import Request
from csteer.datasets.survey import noting
from csteer.errors import UserError
from csteer.items.forms import Form, Name, Numeral
from csteer.items.regions import Box
from csteer.items.user_files import file_id, read_bytes, tails
from csteer.pictures.media import files_under, is_picture

_LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")
_PICTURE_FOLDERS = ("JPEGImages", "images", "Images")


class _Size(Form, extra="ignore"):
    width: Numeral = 0
    height: Numeral = 0


class _Object(Form, extra="ignore"):
    name: Name
    difficult: str = "0"
    rotation: Numeral = 0


class _Corners(Form, extra="ignore"):
    noun: ClassVar[str] = "<bndbox>"

    xmin: Numeral
    ymin: Numeral
    xmax: Numeral
    ymax: Numeral


class _Polygon(Form):
    polygon: tuple[Numeral, ...]


class VocLabels(Labels):
    def __init__(self, request: Request) -> None:
        if request.path is None or not request.path.is_dir():
            given = f"{request.path} is not a folder" if request.path else "the voc dataset needs a folder"
            raise UserError(f"{given}; set {request.role}.path to the one with Annotations/ and JPEGImages/")
        root = request.path.absolute()
        self._files = {file_id(file, root): file for file in files_under(root) if file.lower().endswith(".xml")}
        self._stems: dict[Path, dict[str, list[str]]] = {}
        self.ids = self._files
        if not self._files:
            raise UserError(f"{root} holds no XML files; set {request.role}.path to the folder with Annotations/")

    def read(self, key: str, problems: list[str]) -> Listing:
        file = Path(self._files[key])
        document, objects = _parse(file), []
        size = _Size.parse(_texts(document.find("size")))
        picture = self._find(file, _texts(document).get("filename", ""))
        for number, element in enumerate(document.findall("object"), start=1):
            with noting(problems, where := f"{key}, object {number}"):
                objects.append(_labelled(element, where))
        return Listing(picture, objects, (round(size.width) or None, round(size.height) or None), file)

    def _find(self, file: Path, filename: str) -> Path:
        """By the XML file's own name first, because `<filename>` goes stale when both are renamed."""
        folders, named = _picture_folders(file.parent), (tails(filename) or [""])[-1]
        for stem in (file.stem, os.path.splitext(named)[0]):
            found = [folder / name for folder in folders for name in self._stems_in(folder).get(stem, ())]
            found = list(filter(is_picture, found))
            found = [path for path in found if path.name == named] or found
            if len({path.resolve() for path in found}) > 1:
                raise UserError(f"its picture could be {found[0]} or {found[1]}; move one away")
            if found:
                return found[0]
        raise UserError(f"there is no picture called {file.stem} beside it, or in JPEGImages/ or images/; put it there")

    def _stems_in(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._stems:
            self._stems[folder] = defaultdict(list)
            for name in sorted(next(os.walk(folder), ("", [], []))[2]):
                self._stems[folder][name.rpartition(".")[0] or name].append(name)
        return self._stems[folder]


def _picture_folders(folder: Path) -> list[Path]:
    """Beside the XML file, in a folder there, or in the folder that mirrors its own."""
    parts = folder.parts
    mirrored = [place for place, part in enumerate(parts) if part.lower() in _LABEL_FOLDERS][-1:]
    mirrors = [
        Path(*parts[:place], name, *parts[place + 1 :]) for place in mirrored for name in (*_PICTURE_FOLDERS, "")
    ]
    return [folder, *(folder / name for name in _PICTURE_FOLDERS), *mirrors]


def _parse(file: Path) -> Element:
    try:
        document = ElementTree.fromstring(read_bytes(file).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"this is not XML in UTF-8 ({error}); mend it, or export it again") from None
    for element in document.iter():
        element.tag = element.tag.rpartition("}")[2]  # without its namespace
    if document.tag != "annotation":
        raise UserError(
            f"this XML begins with <{document.tag}>, not <annotation>; export as Pascal VOC, or move it away"
        )
    return document


def _texts(element: Element | None) -> dict[str, Any]:
    """The children that hold text."""
    return {child.tag: text for child in (() if element is None else element) if (text := (child.text or "").strip())}


def _labelled(element: Element, where: str) -> Labelled:
    from_cvat = {
        found.findtext("name", ""): found.findtext("value") for found in element.findall("attributes/attribute")
    }
    given = _Object.parse(_texts(element) | {"rotation": from_cvat.get("rotation") or None})
    name = spoken(given.name)
    if given.difficult.lower() in ("1", "true"):
        return Labelled(where, name, skipped="flagged difficult")
    points = _texts(element.find("polygon"))
    numbers = list(takewhile(lambda number: f"x{number}" in points, count(1)))
    if len(numbers) > 2:
        corners = [points.get(f"{axis}{number}") for number in numbers for axis in "xy"]
        return Labelled(where, name, Outline(_Polygon.parse({"polygon": corners}).polygon))
    if element.find("bndbox") is None:
        raise UserError("it has no <bndbox>; add one, or remove the object")
    box = _Corners.parse(_texts(element.find("bndbox")))
    if 0 < max(box.xmax, box.ymax) <= 1:
        raise UserError("<bndbox> looks like fractions of the picture; multiply by its size")
    # VOC counts pixels from 1, and includes the last.
    left, top = (value - 1 if value >= 1 else value for value in (box.xmin, box.ymin))
    return Labelled(where, name, turned(Box(left, top, box.xmax, box.ymax), given.rotation))
