"""A COCO instances file, read into photos and the objects on them."""

import filecmp
import re
from dataclasses import dataclass, field
from json import JSONDecodeError
from pathlib import Path
from typing import Annotated, Any, Literal

from csteer.datasets.own.user_json import parse_json, read_text
from csteer.datasets.problems import noting
from csteer.errors import UserError
from csteer.items.forms import Form, Name, Number, Text, Whole, expecting, local_path
from csteer.items.records import check_declared_size
from csteer.items.regions import Box, Mask
from csteer.pictures.masks import Bounds, measure_mask
from csteer.pictures.media import picture_size
from csteer.pictures.region_checks import check_geometry
from csteer.pictures.view import Size

_SPECK = 2  # pixels; COCO's own files hold slips of the mouse this small, whose masks are empty


@dataclass(frozen=True)
class Instance:
    name: str
    region: Box | Mask
    bounds: Bounds
    area: float


@dataclass(frozen=True)
class Photo:
    id: str
    path: Path
    size: Size
    instances: list[Instance] = field(default_factory=list)


class _Entry(Form, extra="ignore"):
    id: Name


class _Category(_Entry):
    name: Name


class _Image(_Entry):
    file_name: Text
    width: Whole = 0
    height: Whole = 0


class _Annotation(_Entry):
    image_id: Name
    category_id: Name
    iscrowd: Annotated[Literal[0, 1, False, True], expecting("0 or 1, without quotes")] = 0
    bbox: Annotated[tuple[Number, Number, Number, Number] | tuple[()], expecting("[x, y, width, height]")] = ()
    segmentation: Any = None


def read_photos(path: Path) -> tuple[list[Photo], list[str]]:
    """The photos, and a line for each bad record."""
    document = _document(path)
    problems: list[str] = []
    categories, images, annotations = (
        _by_id(document, key, problems) for key in ("categories", "images", "annotations")
    )
    names, photos, folders = {}, {}, _image_folders(path)
    for key, category in categories.items():
        with noting(problems, f"category {key}"):
            # Brackets would read as markers.
            names[key] = " ".join(re.sub(r"[_\[\]]", " ", _Category.parse(category).name).split())
    for key, record in images.items():
        with noting(problems, f"image {key}"):
            image = _Image.parse(record)
            file = _find(image.file_name, folders)
            size = picture_size(file)
            check_declared_size(image.width or None, image.height or None, size)
            photos[key] = Photo(key, file, size)
    for key, record in annotations.items():
        with noting(problems, f"annotation {key} (image {record.get('image_id')})"):
            annotation = _Annotation.parse(record)
            photo = photos.get(_reference(annotation, "image_id", images))
            name = names.get(_reference(annotation, "category_id", categories))
            if photo and name and not annotation.iscrowd and not _is_speck(annotation):
                photo.instances.append(_instance(annotation, name, photo.size))
    return list(photos.values()), problems


def _document(path: Path) -> dict[str, Any]:
    try:
        document = parse_json(read_text(path))
    except JSONDecodeError as error:
        raise UserError(f"{path} is not JSON ({error}); mend it, or export it again") from error
    for key in ("images", "annotations", "categories"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise UserError(f"{path} has no `{key}` list; give a COCO instances file")
    return document


def _by_id(document: dict[str, Any], section: str, problems: list[str]) -> dict[str, dict[str, Any]]:
    found = {}
    for number, record in enumerate(document[section]):
        with noting(problems, f"{section}[{number}]"):
            key = _Entry.parse(record).id
            if key in found:
                raise UserError(f"the id {key} is repeated; give each record its own")
            found[key] = record
    return found


def _reference(annotation: _Annotation, key: str, records: dict[str, Any]) -> str:
    found: str = getattr(annotation, key)
    if found not in records:
        raise UserError(f"`{key}` is {found}, which the file does not list; add it, or remove the annotation")
    return found


def _image_folders(path: Path) -> list[Path]:
    beside = path.absolute().parent
    split = path.stem.removeprefix("instances_")  # val2017
    folders = [beside, beside / "images", beside / split, beside.parent / split]
    if beside.name == "annotations":
        folders += [beside.parent, beside.parent / "images", beside.parent / "images" / split]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _find(file_name: str, folders: list[Path]) -> Path:
    found = [file for folder in folders if (file := local_path(file_name, folder)).is_file()]
    if not found:
        raise UserError(
            f"{file_name} is not in {' or '.join(map(str, folders))}; put it beside the JSON file or in images/"
        )
    for other in found[1:]:
        if not (other.samefile(found[0]) or filecmp.cmp(other, found[0], shallow=False)):
            raise UserError(f"{file_name} could be {found[0]} or {other}, which differ; move one away")
    return found[0]


def _is_speck(annotation: _Annotation) -> bool:
    if not annotation.bbox:
        return False
    x, y, width, height = annotation.bbox
    fractions = max(x, y, width, height) <= 1  # an error, reported later
    return not fractions and 0 <= min(width, height) < _SPECK


def _instance(annotation: _Annotation, name: str, size: Size) -> Instance:
    segmentation = annotation.segmentation
    if segmentation and segmentation != [[]]:
        if not isinstance(segmentation, dict | list):
            raise UserError("`segmentation` is neither polygons nor RLE; mend it, or remove it to use `bbox`")
        mask = Mask(segmentation)
        return Instance(name, mask, *measure_mask(mask, size))
    x, y, width, height = annotation.bbox or (0, 0, 0, 0)
    if min(width, height) <= 0:
        raise UserError(f"`bbox` is {list(annotation.bbox)}; give [x, y, width, height] with both sizes above 0")
    box = Box(x, y, x + width, y + height)
    try:
        check_geometry(box, size)
    except UserError as error:
        raise UserError(f"with `bbox` {list(annotation.bbox)} read as [x, y, width, height], {error}") from error
    return Instance(name, box, (box.x0, box.y0, box.x1, box.y1), width * height)
