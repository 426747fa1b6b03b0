"""YOLO labels: a text file for each picture, with boxes or polygons in fractions of its sides."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator
from ruamel.yaml import YAML, YAMLError

from csteer.datasets.own.labels import Labelled, Labels, Listing, Outline, spoken
from csteer.datasets.request import Request
from csteer.datasets.survey import noting
from csteer.errors import UserError
from csteer.items.forms import Form, Name, Text, expecting, local_path
from csteer.items.regions import Box
from csteer.items.user_files import file_id, read_text, tails
from csteer.pictures.media import files_under, is_picture

_SPLITS = {"sample": ("train",), "evaluate": ("val", "test")}
_NAME_FILES = ("classes.txt", "*.names", "labels/classes.txt", "images/classes.txt")
_SLACK = 0.01  # past the picture's edge, which exporters' rounding reaches
_LINE = "write `class x y width height`, or `class x y x y x y ...` for a polygon"

_Places = Annotated[tuple[Text, ...], BeforeValidator(lambda value: value if type(value) is list else [value])]
_Names = Annotated[
    dict[int, Name],
    BeforeValidator(lambda names: dict(enumerate(names)) if type(names) is list else names),
    expecting("a list of the classes' names, or `0: name` lines"),
]


class _Settings(Form, extra="ignore"):
    names: _Names
    path: Text = "."
    train: _Places = ()
    val: _Places = ()
    test: _Places = ()
    kpt_shape: Any = None


class YoloLabels(Labels):
    def __init__(self, request: Request) -> None:
        if request.path is None:
            raise UserError(f"the yolo dataset needs its data.yaml; set {request.role}.path to it")
        source = names_file(request.path.absolute())
        self._root = request.path.absolute() if request.path.is_dir() else source.parent
        self._settings = _settings(source)
        self._source, self._folders = source, list[Path]()
        train, val = (set(map(self._split_place, splits)) for splits in (self._settings.train, self._settings.val))
        self.is_split = bool(train and val - train)
        wanted = self._listed(_SPLITS[request.role]) or self._listed(("train", "val", "test"))
        wanted = wanted or self._pictures_in(self._root / "images") or self._pictures_in(self._root)
        self._pictures = {file_id(path, self._root): path for path in wanted}
        self.ids = self._pictures
        if not self._pictures:
            raise UserError(f"{source} leads to no pictures; name their folders in a data.yaml, as `train` and `val`")
        if not any(map(self._label_file, self._pictures.values())):
            picture = next(iter(self._pictures.values()))
            raise UserError(f"no picture has a label file; that of {picture} would be {_label_places(picture)[0]}")

    def read(self, key: str, problems: list[str]) -> Listing:
        picture = self._locate(self._pictures[key])
        label_file, objects = self._label_file(self._pictures[key]), []
        for number, line in enumerate(read_text(label_file).splitlines() if label_file else (), start=1):
            if line := line.partition("#")[0].strip():
                with noting(problems, where := f"{file_id(str(label_file), self._root)}, line {number}"):
                    objects.append(self._labelled(line, where))
        return Listing(picture, objects, label_file=label_file)

    def stray_label_files(self) -> int:
        expected = {place for picture in self._pictures.values() for place in _label_places(picture)}
        folders = {os.path.dirname(_label_places(f"{folder}/any")[0]) for folder in self._folders}
        files = {file for folder in folders for file in files_under(Path(folder)) if file.endswith(".txt")}
        return sum(os.path.basename(file) != "classes.txt" for file in files - expected)

    def _labelled(self, line: str, where: str) -> Labelled:
        try:
            # Without a point, a comma is a decimal one.
            kind, *values = map(float, line.replace(",", " " if "." in line else ".").split())
        except ValueError:
            raise UserError(f"{line[:60]!r} is not made of numbers; {_LINE}") from None
        if kind not in self._settings.names:
            raise UserError(f"class {kind:g} has no name in {self._source.name}, where classes count from 0; add it")
        name = spoken(self._settings.names[int(kind)])
        # After a box may come a confidence or a track's number, or a pose's keypoints.
        is_box = len(values) in (4, 5) or (len(values) > 5 and self._settings.kpt_shape)
        if not is_box and (len(values) < 6 or len(values) % 2):
            raise UserError(f"the line has {len(values) + 1} numbers; {_LINE}. Poses need `kpt_shape` in data.yaml")
        values, slack = (values[:4], _SLACK) if is_box else (values, 0.5)  # a turned box's corner may be far out
        if not all(math.isfinite(value) and -slack <= value <= 1 + slack for value in values):
            raise UserError("the numbers are not between 0 and 1; divide pixels by the picture's width and height")
        if not is_box:
            return Labelled(where, name, Outline(values), in_fractions=True)
        x, y, width, height = values
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return Labelled(where, name, Box(*(min(max(value, 0.0), 1.0) for value in corners)), in_fractions=True)

    def _listed(self, splits: tuple[str, ...]) -> list[str]:
        pictures: list[str] = []
        for split in splits:
            for written in getattr(self._settings, split):
                if place := self._split_place(written):
                    pictures += self._pictures_in(place) if place.is_dir() else _pictures_listed_in(place)
                    if split == "train" and not pictures:
                        raise UserError(f"`train` in {self._source} is {written}, which has no pictures; mend it")
                elif split != "test":  # exports name one even where they have none
                    raise UserError(f"`{split}` in {self._source} is {written}, which is not there; mend or remove it")
        return pictures

    def _split_place(self, written: str) -> Path | None:
        """As data.yaml says, or else beside it: `path` is often that of the machine where it was written."""
        root = self._root
        given = self._settings.path
        bases = [root] if given == "." else [local_path(given, root), local_path(given, root.parent)]
        whole, *shorter = tails(written) or ["."]
        nearby = [local_path(tail, root) for tail in (whole, *shorter) if tail == whole or tail != "images"]
        places = [Path(os.path.normpath(local_path(written, base))) for base in bases] + nearby
        return next(filter(os.path.exists, places), None)

    def _pictures_in(self, folder: Path) -> list[str]:
        self._folders.append(folder)
        return list(filter(is_picture, files_under(folder)))

    def _locate(self, picture: str) -> Path:
        """A list of pictures, too, may have been written elsewhere."""
        if os.path.exists(picture):
            return Path(picture)
        ends = [tail for tail in tails(picture) if "/" in tail]
        return next(filter(os.path.isfile, (local_path(tail, self._root) for tail in ends)), Path(picture))

    def _label_file(self, picture: str) -> Path | None:
        return next((Path(place) for place in _label_places(str(self._locate(picture))) if os.path.isfile(place)), None)


def names_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    for pattern in ("data.yaml", "dataset.yaml", *_NAME_FILES):
        if found := sorted(path.glob(pattern)):
            return found[0]
    raise UserError(f"{path} has no data.yaml and no classes.txt to name the classes; give that file as the `path`")


def _settings(source: Path) -> _Settings:
    text = read_text(source)
    if source.suffix.lower() not in (".yaml", ".yml"):
        names = [line.strip() for line in text.rstrip().splitlines()]
        if "" in names:
            raise UserError(
                f"line {names.index('') + 1} of {source} is blank, and a line's place is its class; mend it"
            )
        return _Settings.parse({"names": names})
    try:
        given = YAML(typ="base").load(text)  # all as text, or the classes `true` and `007` would change
        if not isinstance(given, dict):
            raise UserError("it must hold `key: value` lines, such as `names: [dog, cat]`")
        return _Settings.parse({key: value for key, value in given.items() if value not in ("", "null", "~")})
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else " ".join(str(error).split())[:300]
        raise UserError(f"{source} is not valid YAML ({cause}); mend it") from None
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _pictures_listed_in(file: Path) -> Iterator[str]:
    for line in read_text(file).replace("\\", "/").splitlines():
        if "\0" in line:
            raise UserError(f"{file} is not a list of pictures; write one path on each line")
        if line.strip():
            yield os.path.normpath(os.path.join(file.parent, line.strip()))


def _label_places(picture: str) -> list[str]:
    """In the `labels` folder that mirrors the last `images` folder, or beside the picture."""
    beside = f"{os.path.splitext(picture)[0]}.txt"
    return [re.sub(r"^(.*)/(?:jpeg)?images/", r"\1/labels/", beside, flags=re.IGNORECASE), beside]
