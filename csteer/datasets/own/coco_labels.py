"""A COCO instances file. A record is parsed only when its picture is read."""

import filecmp
import os
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from csteer.datasets.own.labels import Labelled, Labels, Listing, Outline, spoken, turned
from csteer.datasets.own.photos import SPECK, is_speck
from csteer.datasets.request import Request
from csteer.datasets.survey import noting
from csteer.errors import UserError
from csteer.items.forms import Form, Name, Numeral, Text, as_name, expecting, local_path
from csteer.items.regions import Box, Mask, Size
from csteer.items.user_files import parse_json, read_text, tails
from csteer.pictures.masks import read_polygons
from csteer.pictures.media import file_version, is_on_its_side, picture_size

_EXPORT = "export it as COCO instances (object detection), with a `bbox` or `segmentation` for each object"
_OTHER_KINDS = {"segments_info": "panoptic segments", "caption": "captions", "keypoints": "keypoints"}


class _Category(Form, extra="ignore"):
    id: Name
    name: Name


class _Image(Form, extra="ignore"):
    file_name: Text
    width: Numeral = 0
    height: Numeral = 0


class _Attributes(Form, extra="ignore"):
    rotation: Numeral = 0


class _Annotation(Form, extra="ignore"):
    category_id: Name
    iscrowd: Annotated[bool, expecting("0 or 1")] = False
    bbox: Annotated[tuple[Numeral, Numeral, Numeral, Numeral] | tuple[()], expecting("[x, y, width, height]")] = ()
    segmentation: Annotated[dict[str, Any] | list[Any] | None, expecting("polygons or RLE")] = None
    attributes: Any = None
    keypoints: Any = None


class _Keys(msgspec.Struct, gc=False):
    """The little that is read of every image and annotation."""

    id: Any = None
    image_id: Any = None
    file_name: Any = None
    iscrowd: Any = None


class _Document:
    def __init__(self, path: Path) -> None:
        sections = _sections(path)
        self.problems: list[str] = []
        self.images, self.image_keys = _records(sections, "images", path)
        self.annotations, self.annotation_keys = _records(sections, "annotations", path)
        _check_kind(self.annotations, path)
        self.names = self._names(_records(sections, "categories", path)[0])
        self.from_label_studio = b'"Label Studio"' in bytes(sections.get("info", b""))
        # The format ties `iscrowd` to RLE, so some converters set it on everything.
        self.flags_crowds = not all(keys.iscrowd for keys in self.annotation_keys)
        self.image_places: dict[str, int] = {}
        for place, keys in enumerate(self.image_keys):
            if not (key := as_name(keys.id)):
                self.problems.append(f"images[{place}]: `id` is missing; give a name or a number")
            elif self.image_places.setdefault(key, place) != place:
                self.problems.append(f"images[{place}]: the id {key} is repeated; give each record its own")
        self.annotation_places: dict[str | None, list[int]] = defaultdict(list)
        for place, keys in enumerate(self.annotation_keys):
            self.annotation_places[key := as_name(keys.image_id)].append(place)
            if key not in self.image_places:
                self.problems.append(f"{self.annotation_name(place)}: {_not_listed('image_id', key)}")

    def annotation_name(self, place: int) -> str:
        keys = self.annotation_keys[place]
        return f"annotation {as_name(keys.id) or f'at place {place}'} (image {as_name(keys.image_id)})"

    def _names(self, categories: list[msgspec.Raw]) -> dict[str, str]:
        names: dict[str, str] = {}
        for place, record in enumerate(categories):
            with noting(self.problems, f"categories[{place}]"):
                category = _Category.parse(parse_json(bytes(record)))
                if names.setdefault(category.id, spoken(category.name)) != spoken(category.name):
                    raise UserError(f"the id {category.id} is repeated; give each record its own")
        return names


class CocoLabels(Labels):
    def __init__(self, request: Request) -> None:
        if request.path is None or request.path.is_dir():
            raise UserError(f"the coco dataset needs the instances JSON file; set {request.role}.path to it")
        self._document = _document(*file_version(request.path))
        self._folders = _image_folders(request.path)
        self.ids, self.problems = self._document.image_places, self._document.problems

    def where(self, key: str) -> str:
        return f"image {key}"

    def read(self, key: str, problems: list[str]) -> Listing:
        document = self._document
        image = _Image.parse(parse_json(bytes(document.images[document.image_places[key]])))
        declared = round(image.width) or None, round(image.height) or None
        picture, objects = self._find(image.file_name), []
        for place in document.annotation_places.get(key, ()):
            with noting(problems, where := document.annotation_name(place)):
                objects.append(self._labelled(_Annotation.parse(parse_json(bytes(document.annotations[place]))), where))
        # Label Studio gives a turned photo its stored size, and scales polygons to that, but not boxes.
        from_label_studio = document.from_label_studio or "upload" in tails(image.file_name)[0].split("/")[:-2]
        if from_label_studio and is_on_its_side(picture) and declared == (stored := picture_size(picture)[::-1]):
            return Listing(picture, [_in_fractions(labelled, stored) for labelled in objects])
        return Listing(picture, objects, declared)

    def _labelled(self, annotation: _Annotation, where: str) -> Labelled:
        if (name := self._document.names.get(annotation.category_id)) is None:
            raise UserError(_not_listed("category_id", annotation.category_id))
        from_cvat = isinstance(annotation.attributes, dict)  # which flags each mask that is drawn with a brush
        if annotation.iscrowd and self._document.flags_crowds and not from_cvat:
            return Labelled(where, name, skipped="a crowd")
        x, y, width, height = annotation.bbox or (0, 0, 0, 0)
        box = Box(x, y, x + width, y + height)
        if is_speck(box):
            return Labelled(where, name, skipped=SPECK)
        if annotation.segmentation and annotation.segmentation != [[]]:
            return Labelled(where, name, Mask(annotation.segmentation))
        if not annotation.bbox and annotation.keypoints:
            return Labelled(where, name, skipped="keypoints only")
        if min(width, height) <= 0:
            raise UserError(f"`bbox` is {list(annotation.bbox)}; give [x, y, width, height] with both sizes above 0")
        rotation = _Attributes.parse(annotation.attributes).rotation if from_cvat else 0
        where += f": with `bbox` [{x:g}, {y:g}, {width:g}, {height:g}] read as [x, y, width, height]"
        return Labelled(where, name, turned(box, rotation))

    def _find(self, file_name: str) -> Path:
        """As written, or else by the end of a path that was right on another machine."""
        for tail in [file_name, *tails(file_name)]:
            found = [file for folder in self._folders if os.path.isfile(file := local_path(tail, folder))]
            if not found:
                continue
            if tail != file_name and (rival := self._rival(file_name, tail)):
                raise UserError(f"{found[0]} could be {file_name} or {rival}; keep the folders that the file names")
            for other in found[1:]:
                if not (other.samefile(found[0]) or filecmp.cmp(other, found[0], shallow=False)):
                    raise UserError(f"{file_name} could be {found[0]} or {other}, which differ; move one away")
            return found[0]
        folders = " or ".join(map(str, self._folders))
        raise UserError(f"{file_name} is not in {folders}; put it beside the JSON file or in images/")

    def _rival(self, file_name: str, tail: str) -> str | None:
        namesakes = self._by_last_part[tail.rpartition("/")[2]]
        return next((other for other in namesakes if other != file_name and tail in tails(other)), None)

    @cached_property
    def _by_last_part(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for keys in self._document.image_keys:
            names[str(keys.file_name).replace("\\", "/").rpartition("/")[2]].append(str(keys.file_name))
        return names


@lru_cache(maxsize=2)  # a sample and an evaluation often share one file
def _document(path: Path, _size: int, _modified: int) -> _Document:
    return _Document(path)


def _sections(path: Path) -> dict[str, msgspec.Raw]:
    content = read_text(path).encode()
    try:
        return msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        # The slower parser says where the fault is, and takes the NaN that Python writes.
        document = parse_json(content, str(path))
    if not isinstance(document, dict):
        raise UserError(f"{path} is not one JSON object, so it may be a model's results or a tool's tasks; {_EXPORT}")
    return {key: msgspec.Raw(msgspec.json.encode(section)) for key, section in document.items()}


def _records(sections: dict[str, msgspec.Raw], key: str, path: Path) -> tuple[list[msgspec.Raw], list[_Keys]]:
    try:
        section = sections[key]
        return msgspec.json.decode(section, type=list[msgspec.Raw]), msgspec.json.decode(section, type=list[_Keys])
    except KeyError:
        raise UserError(f"{path} has no `{key}` list; {_EXPORT}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"`{key}` in {path} is not a list of JSON objects ({error}); mend it") from None


def _check_kind(annotations: list[msgspec.Raw], path: Path) -> None:
    records = (msgspec.json.decode(record, type=dict[str, msgspec.Raw]) for record in annotations[:1000])
    keys = {key for record in records for key, value in record.items() if bytes(value) not in (b"[]", b"null")}
    if not keys & {"bbox", "segmentation"} and (kinds := [kind for key, kind in _OTHER_KINDS.items() if key in keys]):
        raise UserError(f"{path} is a COCO file of {kinds[0]}, not of objects; use the instances file, or {_EXPORT}")


def _not_listed(key: str, value: str | None) -> str:
    return f"`{key}` is {value or 'missing'}, which the file does not list; add it, or remove the annotation"


def _image_folders(path: Path) -> list[Path]:
    beside = path.absolute().parent
    split = path.stem.removeprefix("instances_")  # val2017
    folders = [beside, beside / "images", beside / split, beside.parent / split]
    if beside.name == "annotations":
        folders += [beside.parent, beside.parent / "images", beside.parent / "images" / split]
    folders.append(beside / "data")  # FiftyOne's
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _in_fractions(labelled: Labelled, stored: Size) -> Labelled:
    if not (isinstance(labelled.shape, Mask) and isinstance(labelled.shape.source, list)):
        return labelled
    polygons = read_polygons(labelled.shape.source, stored)
    if len(polygons) != 1:
        raise UserError(f"{labelled.where} is not one polygon, as Label Studio writes; give the picture's upright size")
    corners = [value / stored[place % 2] for place, value in enumerate(polygons[0])]
    return replace(labelled, shape=Outline(corners), in_fractions=True)
