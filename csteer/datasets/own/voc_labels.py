"""Pascal VOC: an XML file for each picture, and the splits in ImageSets/Main."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, ClassVar
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from csteer.datasets.own.labels import Annotation, FilesByStem, Labels, Photo, split_named, splits_by_folder, turned
from csteer.errors import UserError
from csteer.items.forms import Form, Numeral, as_name
from csteer.items.regions import Box, Mask
from csteer.items.user_files import file_id, read_bytes, read_text, tails
from csteer.pictures.media import files_under, is_picture

_LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")
_PICTURE_FOLDERS = ("JPEGImages", "images", "Images")


class _Size(Form, extra="ignore"):
    width: Numeral = 0
    height: Numeral = 0


class _Object(Form, extra="ignore"):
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
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise UserError(f"{path} is not a folder; give the one with Annotations/ and JPEGImages/")
        self._root, self._by_stem = path.absolute(), FilesByStem()
        files = [file for file in files_under(self._root) if file.lower().endswith((".xml", ".txt"))]
        self.ids: dict[str, str] = {file_id(file, self._root): file for file in files if file.lower().endswith(".xml")}
        if not self.ids:
            raise UserError(
                f"{self._root} holds no XML files; put Annotations/ and JPEGImages/ there, or give their folder"
            )
        self.notes: list[str] = []
        lists = [Path(file) for file in files if re.search(r"/imagesets/(main/)?\w+\.txt$", file, re.IGNORECASE)]
        self.shared_files = lists
        self.splits = self._listed_splits(lists) or splits_by_folder(self.ids)

    @cached_property
    def classes(self) -> dict[str, Any]:
        names: set[str | None] = set()
        for file in self.ids.values():
            with suppress(UserError):  # reported when its picture is read
                names.update(as_name(element.findtext("name")) for element in _parse(Path(file)).findall("object"))
        return {name: name for name in sorted(filter(None, names))}

    def _listed_splits(self, lists: list[Path]) -> dict[str, set[str]]:
        splits: dict[str, set[str]] = defaultdict(set)
        for file in lists:
            if split := "trainval" if file.stem.lower() == "trainval" else split_named(file.stem):
                splits[split] |= self._listed_in(file)
        if both := splits.pop("trainval", None):
            splits["train"] |= both - splits["val"] - splits["test"]
        return splits

    def _listed_in(self, file: Path) -> set[str]:
        """A line is an XML file's name without its ending, or else its picture's path."""
        folder = re.split("/imagesets/(?!.*/imagesets/)", str(file), flags=re.IGNORECASE)[0]
        keys = {tail: key for key, xml in self.ids.items() if xml.startswith(f"{folder}/") for tail in tails(key[:-4])}
        listed, missing = set(), []
        for line in filter(None, map(as_name, read_text(file).splitlines())):
            names = [name for tail in tails(line) for name in (tail, os.path.splitext(tail)[0], tail.partition(" ")[0])]
            if key := next(filter(None, map(keys.get, names)), None):
                listed.add(key)
            else:
                missing.append(line)
        if missing:
            self.notes.append(f"{len(missing):,} names in {file} have no XML file, such as {missing[0]}")
        return listed

    def _fill(self, photo: Photo) -> None:
        photo.label_file = Path(self.ids[photo.id])
        document = _parse(photo.label_file)
        photo.annotations = [
            Annotation(place, f"{photo.id}, object {place + 1}", as_name(one.findtext("name"))).then(_shaped, one)
            for place, one in enumerate(document.findall("object"))
        ]
        size = _Size.parse(_texts(document.find("size")))
        photo.declared = round(size.width) or None, round(size.height) or None
        photo.path = self._find(photo.label_file, _texts(document).get("filename", ""))

    def _find(self, file: Path, filename: str) -> Path:
        """By the XML file's own name first, because `<filename>` goes stale when both are renamed."""
        folders, named = _picture_folders(file.parent), (tails(filename) or [""])[-1]
        for stem in (file.stem, os.path.splitext(named)[0]):
            found = [Path(path) for folder in folders for path in self._by_stem.find(folder, stem) if is_picture(path)]
            found = [path for path in found if path.name == named] or found
            if len({path.resolve() for path in found}) > 1:
                raise UserError(f"its picture could be {found[0]} or {found[1]}; move one away")
            if found:
                return found[0]
        raise UserError(f"there is no picture called {file.stem} beside it, or in JPEGImages/ or images/; put it there")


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


def _shaped(annotation: Annotation, element: Element) -> Annotation:
    from_cvat = {
        found.findtext("name", ""): found.findtext("value") for found in element.findall("attributes/attribute")
    }
    given = _Object.parse(_texts(element) | {"rotation": from_cvat.get("rotation") or None})
    if given.difficult.lower() in ("1", "true"):
        annotation = replace(annotation, skipped="flagged difficult")
    points = _texts(element.find("polygon"))
    numbers = list(takewhile(lambda number: f"x{number}" in points, count(1)))
    corners = [points.get(f"{axis}{number}") for number in numbers for axis in "xy"]
    polygon = Mask([_Polygon.parse({"polygon": corners}).polygon]) if len(numbers) > 2 else None
    if element.find("bndbox") is None:
        if not polygon:
            raise UserError("it has no <bndbox>; add one, or remove the object")
        return replace(annotation, mask=polygon)
    box = _Corners.parse(_texts(element.find("bndbox")))
    if 0 < max(box.xmax, box.ymax) <= 1:
        raise UserError("<bndbox> looks like fractions of the picture; multiply by its size")
    # VOC counts pixels from 1, and includes the last.
    left, top = (value - 1 if value >= 1 else value for value in (box.xmin, box.ymin))
    upright = Box(left, top, box.xmax, box.ymax)
    return replace(annotation, box=upright, mask=polygon or turned(upright, given.rotation))
