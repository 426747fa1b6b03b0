"""A COCO instances file, or a detector's results. A record is parsed only when its picture is read."""

import filecmp
import os
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from csteer.datasets.own.labels import Annotation, Labels, Photo, scaled_polygons, turned
from csteer.datasets.request import noting
from csteer.errors import UserError
from csteer.items.forms import Form, Name, Numeral, Text, as_name, expecting, local_path
from csteer.items.item import grouped
from csteer.items.regions import Box, Mask
from csteer.items.user_files import parse_json, read_text, tails
from csteer.pictures.media import file_version, is_on_its_side, picture_size

_EXPORT = "export it as COCO instances (object detection), with a `bbox` or `segmentation` for each object"
_OTHER_KINDS = {"segments_info": "panoptic segments", "caption": "captions", "keypoints": "keypoints"}


class _Category(Form, extra="ignore"):
    id: Name
    name: Name
    supercategory: Any = None


class _Image(Form, extra="ignore"):
    file_name: Text
    width: Numeral = 0
    height: Numeral = 0


class _Attributes(Form, extra="ignore"):
    rotation: Numeral = 0


class _Annotation(Form, extra="ignore"):
    iscrowd: Annotated[bool, expecting("0 or 1")] = False
    bbox: Annotated[tuple[Numeral, Numeral, Numeral, Numeral] | tuple[()], expecting("[x, y, width, height]")] = ()
    segmentation: Annotated[dict[str, Any] | list[Any] | None, expecting("polygons or RLE")] = None
    attributes: Any = None
    keypoints: Any = None


class _Keys(msgspec.Struct, gc=False):
    """The little that is read of every image and annotation."""

    id: Any = None
    image_id: Any = None
    category_id: Any = None
    file_name: Any = None
    iscrowd: Any = None


class CocoLabels(Labels):
    """With `results`, that list holds the annotations, and the file at `path` only the pictures and classes."""

    def __init__(self, path: Path, results: Path | None = None) -> None:
        sections = _sections(path) if results is None else _sections(path) | _sections(results, is_list=True)
        self.sections = sections
        self.problems: list[str] = []
        self._folders = _image_folders(path)
        self._images, self._image_keys = _records(sections, "images", path)
        self.annotations, self._annotation_keys = _records(sections, "annotations", results or path)
        _check_kind(self.annotations, results or path)
        self._categories = self._read_categories(
            *_records({"categories": msgspec.Raw(b"[]")} | sections, "categories", path)
        )
        self._from_label_studio = b'"Label Studio"' in bytes(sections.get("info", b""))
        # The format ties `iscrowd` to RLE, so some converters set it on everything.
        self._flags_crowds = not all(keys.iscrowd for keys in self._annotation_keys)
        self.ids: dict[str, int] = {}  # with each one's place
        self._ambiguous: set[str] = set()  # ids that several pictures have
        for place, keys in enumerate(self._image_keys):
            if not (key := as_name(keys.id)):
                self.problems.append(f"images[{place}]: `id` is missing; give a name or a number")
            elif self.ids.setdefault(key, place) != place:
                self.problems.append(f"images[{place}]: the id {key} is repeated; give each record its own")
                if keys.file_name != self._image_keys[self.ids[key]].file_name:
                    self._ambiguous.add(key)
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, keys in enumerate(self._annotation_keys):
            self._places[key := as_name(keys.image_id) or ""].append(place)
            if key not in self.ids:
                self.problems.append(f"{self._annotation(place).where}: {_not_listed('image_id', key)}")
        self.unlisted = [key for key in self._places if key not in self.ids]

    @cached_property
    def classes(self) -> dict[str, Any]:
        used = {as_name(keys.category_id) for keys in self._annotation_keys}
        groups = {str(category.supercategory) for category, _ in self._categories.values()}
        classes: dict[str, Any] = {}
        for category, written_id in self._categories.values():
            if category.id in used or category.name not in groups or category.name == category.supercategory:
                classes.setdefault(category.name, written_id)  # Roboflow also lists the whole project as a category
        return classes

    @property
    def file_names(self) -> dict[str, str]:
        return {key: str(self._image_keys[place].file_name) for key, place in self.ids.items()}

    def where(self, key: str) -> str:
        return f"image {key}"

    def _read_categories(self, records: list[msgspec.Raw], keys: list[_Keys]) -> dict[str, tuple[_Category, Any]]:
        categories: dict[str, tuple[_Category, Any]] = {}
        for place, record in enumerate(records):
            with noting(self.problems, f"categories[{place}]"):
                category = _Category.parse(parse_json(bytes(record)))
                if categories.setdefault(category.id, (category, keys[place].id))[0].name != category.name:
                    raise UserError(f"the id {category.id} is repeated; give each record its own")
        return categories

    def _fill(self, photo: Photo) -> None:
        photo.annotations = [self._annotation(place).then(self._shaped) for place in self._places.get(photo.id, ())]
        if photo.id not in self.ids:
            raise UserError(_not_listed("image_id", photo.id))
        if photo.id in self._ambiguous:
            raise UserError(f"several pictures have the id {photo.id}; give each its own")
        image = _Image.parse(parse_json(bytes(self._images[self.ids[photo.id]])))
        photo.path = Path(image.file_name)  # if it is not found
        photo.path = self._find(image.file_name)
        photo.declared = round(image.width) or None, round(image.height) or None
        # Label Studio gives a turned photo its stored size, and scales polygons to that, but not boxes.
        from_label_studio = self._from_label_studio or "upload" in tails(image.file_name)[0].split("/")[:-2]
        if from_label_studio and is_on_its_side(photo.path) and photo.declared[::-1] == picture_size(photo.path):
            width, height = photo.declared = picture_size(photo.path)
            photo.annotations = [one.then(_stretched, width / height) for one in photo.annotations]

    def _annotation(self, place: int) -> Annotation:
        keys = self._annotation_keys[place]
        where = f"annotation {as_name(keys.id) or f'at place {place}'} (image {as_name(keys.image_id)})"
        if keys.category_id is None or not self._categories:
            return Annotation(place, where, id=keys.id)
        if listed := self._categories.get(as_name(keys.category_id) or ""):
            return Annotation(place, where, listed[0].name, keys.id)
        return Annotation(place, where, id=keys.id, error=_not_listed("category_id", as_name(keys.category_id)))

    def _shaped(self, annotation: Annotation) -> Annotation:
        given = _Annotation.parse(parse_json(bytes(self.annotations[annotation.place])))
        # CVAT flags each mask that is drawn with a brush as a crowd.
        from_cvat = isinstance(given.attributes, dict) and any(not key.startswith("csteer") for key in given.attributes)
        skipped = "a crowd" if given.iscrowd and self._flags_crowds and not from_cvat else None
        mask = Mask(given.segmentation) if given.segmentation else None
        if not (given.bbox or mask) and given.keypoints:
            return replace(annotation, skipped="keypoints only", error="it has keypoints only; give it a `bbox`")
        if not given.bbox or min(given.bbox[2:]) < 0:
            if not mask:
                raise UserError(f"`bbox` is {list(given.bbox)}; give [x, y, width, height] with both sizes above 0")
            return replace(annotation, mask=mask, skipped=skipped)
        x, y, width, height = given.bbox
        box, where = Box(x, y, x + width, y + height), annotation.where
        if not mask:
            mask = turned(box, _Attributes.parse(given.attributes).rotation if from_cvat else 0)
            where += f": with `bbox` [{x:g}, {y:g}, {width:g}, {height:g}] read as [x, y, width, height]"
        return replace(annotation, where=where, box=box, mask=mask, skipped=skipped)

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
        folders = " or ".join(str(folder) for folder in self._folders if folder.is_dir())
        raise UserError(f"{file_name} is not in {folders}; put it beside the JSON file or in images/")

    def _rival(self, file_name: str, tail: str) -> str | None:
        namesakes = self._by_last_part[tail.rpartition("/")[2]]
        return next((other for other in namesakes if other != file_name and tail in tails(other)), None)

    @cached_property
    def _by_last_part(self) -> dict[str, list[str]]:
        names = (str(keys.file_name) for keys in self._image_keys)
        return grouped(names, lambda name: name.replace("\\", "/").rpartition("/")[2])


def open_coco(path: Path, images: Path | None = None) -> CocoLabels:
    """With `images`, `path` is a detector's results."""
    return CocoLabels(images, path) if images else _kept(*file_version(path))


@lru_cache(maxsize=2)  # a sample and an evaluation often share one file
def _kept(path: Path, *_version: int) -> CocoLabels:
    return CocoLabels(path)


def _sections(path: Path, is_list: bool = False) -> dict[str, msgspec.Raw]:
    content = read_text(path).strip().encode()
    if content.startswith(b"[") != is_list:
        wanted = "a list of results, so it needs no `--images`" if is_list else "one JSON object"
        fix = "remove that" if is_list else f"for a detector's results give `csteer label --images`, or else {_EXPORT}"
        parse_json(content, str(path))
        raise UserError(f"{path} is not {wanted}; {fix}")
    try:
        msgspec.json.decode(content, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        # The slower parser says where the fault is, and takes the NaN that Python writes.
        content = msgspec.json.encode(parse_json(content, str(path)))
    if is_list:
        return {"annotations": msgspec.Raw(content)}
    return msgspec.json.decode(content, type=dict[str, msgspec.Raw]) if content.startswith(b"{") else {}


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
    return list(dict.fromkeys(folders))


def _stretched(annotation: Annotation, across: float) -> Annotation:
    return replace(annotation, mask=scaled_polygons(annotation.mask, (across, 1 / across)))
