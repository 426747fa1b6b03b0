"""YOLO labels: a text file for each picture, with boxes or polygons in fractions of its sides."""

import filecmp
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator
from ruamel.yaml import YAML, YAMLError

from csteer.datasets.own.labels import Annotation, FilesByStem, Labels, Photo, folded, split_named, splits_by_folder
from csteer.errors import UserError
from csteer.items.forms import ONE_OR_MORE, Form, Name, Numeral, Text, expecting, local_path
from csteer.items.regions import Box, Mask
from csteer.items.user_files import file_id, read_text, tails
from csteer.pictures.media import files_under, is_picture

_NAMES_FILE = re.compile(r"_?classes\.txt|[^.].*\.(names|labels)", re.IGNORECASE)  # labelImg's, Darknet's, Roboflow's
_SLACK = 0.01  # past the picture's edge, which exporters' rounding reaches
_LINE = "write `class x y width height`, or `class x y x y x y ...` for a polygon"

_Names = Annotated[
    dict[int, Name] | str,
    BeforeValidator(lambda names: dict(enumerate(names)) if type(names) is list else names),
    expecting("a list of the classes' names, or `0: name` lines"),
]


class _Settings(Form, extra="ignore"):
    """Ultralytics' data.yaml, or Darknet's obj.data."""

    names: _Names  # or the file that has them
    nc: Numeral | None = None
    path: Text = "."
    subsets: dict[str, Annotated[tuple[Text, ...], ONE_OR_MORE]]
    kpt_shape: Any = None


class YoloLabels(Labels):
    def __init__(self, path: Path) -> None:
        path = path.absolute()
        source = settings_file(path) if path.is_dir() else path
        self._root = path if path.is_dir() else path.parent
        self._settings = _settings(source) if source else _Settings(names={}, subsets={})
        self._by_stem = FilesByStem()
        self.notes: list[str] = []
        self.ids: dict[str, str] = {}  # with each one's path
        self.splits: dict[str, set[str]] = defaultdict(set)
        for subset, places in self._settings.subsets.items():
            pictures = {
                file_id(file, self._root): file for place in places for file in self._listed(subset, place, source)
            }
            self.ids |= pictures
            self.splits[split_named(subset) or subset].update(pictures)
        if not self.ids:
            self.ids = {file_id(file, self._root): file for file in self._labelled_pictures()}
            self.splits = splits_by_folder(self.ids)
        folders = self._label_folders(source)
        self._named = self._read_names(source, folders)

    @cached_property
    def classes(self) -> dict[str, Any]:
        classes: dict[str, Any] = {}
        for number, name in sorted(self._named.items()):
            classes.setdefault(name, number)
        return classes

    def _listed(self, subset: str, written: str, source: Path | None) -> list[str]:
        places = self._places(written)
        if place := next(filter(os.path.exists, places), None):
            pictures = filter(is_picture, files_under(place)) if place.is_dir() else _pictures_listed_in(place)
            if not (found := list(map(self._locate, pictures))) and split_named(subset) == "train":
                raise UserError(f"`{subset}` in {source} is {written}, which has no pictures; mend it")
            return found
        missing = f"`{subset}` in {source} is {written}, which is not there"
        if split_named(subset) in ("train", "val"):
            raise UserError(f"{missing}; csteer looked for {', '.join(map(str, places))}. Mend it or `path`")
        self.notes.append(missing)  # exports name a test even where they have none
        return []

    def _places(self, written: str) -> list[Path]:
        """As the settings say, also in Ultralytics' `datasets`, or beside them: `path` may be another machine's."""
        root, given = self._root, self._settings.path
        homes = [root, root.parent, root / "datasets", root.parent / "datasets"]
        bases = [root] if given == "." else [local_path(given, home) for home in homes]
        whole, *shorter = tails(written) or ["."]
        nearby = [local_path(tail, root) for tail in (whole, *shorter) if tail == whole or tail != "images"]
        return list(dict.fromkeys([Path(os.path.normpath(local_path(written, base))) for base in bases] + nearby))

    def _locate(self, picture: str) -> str:
        """A list of pictures, too, may have been written elsewhere."""
        if os.path.exists(picture):
            return picture
        ends = [tail for tail in tails(picture) if "/" in tail]
        return str(next(filter(os.path.isfile, (local_path(tail, self._root) for tail in ends)), picture))

    def _labelled_pictures(self) -> list[str]:
        """Those in `images`, and of each folder in which one has labels. A workspace holds other pictures too."""
        files = list(files_under(self._root))
        pictures = [file for file in files if self._label_files(file) and is_picture(file)]
        folders = set(map(os.path.dirname, pictures))
        wanted = [
            file for file in files if file.startswith(f"{self._root}/images/") or os.path.dirname(file) in folders
        ]
        return list(filter(is_picture, wanted or files))

    def _label_files(self, picture: str) -> list[str]:
        stem = os.path.splitext(os.path.basename(picture))[0]
        found = (file for folder in _label_places(picture) for file in self._by_stem.find(folder, stem))
        return [file for file in found if file.lower().endswith(".txt")]

    def _label_folders(self, source: Path | None) -> list[Path]:
        """Also notes the pictures and the label files that have no partner."""
        if not self.ids:
            raise UserError(
                f"{source or self._root} leads to no pictures; put them there, or name them as `train` and `val`"
            )
        found = {picture: self._label_files(picture) for picture in self.ids.values()}
        bare = [picture for picture in found if not found[picture]]
        used = {file for files in found.values() for file in files}
        if not used:
            wanted = f"{_label_places(bare[0])[0]}/{Path(bare[0]).stem}.txt"
            raise UserError(f"no picture has a label file; that of {bare[0]} would be {wanted}")
        folders = sorted({Path(folder) for folder in map(os.path.dirname, used)})
        others = {str(file) for folder in folders for file in folder.glob("[!.]*.[tT][xX][tT]")} - used
        stray = sorted(file for file in others if re.match(r"\s*\d+\s+[\d.]", Path(file).read_text("latin-1")))
        self.stray_label_files = len(stray)
        if stray:
            self.notes.append(f"{len(stray):,} label files have no picture in the data set, such as {stray[0]}")
        if bare:
            self.notes.append(f"{len(bare):,} pictures have no label file and count as background, such as {bare[0]}")
        return folders

    def _read_names(self, source: Path | None, folders: list[Path]) -> dict[int, str]:
        """Every file that speaks for these labels must agree: the settings, and the lists beside and above them."""
        given = self._settings.names
        if isinstance(given, str):
            source = next(filter(os.path.isfile, places := self._places(given)), places[0])
            given = _names_in(source)
        if self._settings.nc not in (None, len(given)):
            raise UserError(
                f"{source} names {len(given)} classes, but their number is given as {self._settings.nc:g}; "
                "one name lost or added shifts all that follow it, so mend whichever is wrong"
            )
        beside = {*folders, *(Path(picture) for picture in map(os.path.dirname, self.ids.values()))}
        tops = {self._root, Path(os.path.commonpath(list(beside)))}  # `path` may lead out of the settings' folder
        above = {parent for folder in folders for parent in folder.parents if any(map(parent.is_relative_to, tops))}
        near = sorted(filter(os.path.isdir, beside | above))
        lists = [file for folder in near for file in sorted(folder.iterdir()) if _NAMES_FILE.fullmatch(file.name)]
        # Settings choose among the .names files at the top, of which Darknet keeps many.
        spare = set(self._root.glob("*.names")) if source and self._root not in beside else set()
        self.shared_files = [file for file in lists if file not in spare and file != source]
        named = {number: (name, source) for number, name in given.items()}
        for file in self.shared_files:
            for number, name in _names_in(file).items():
                first, first_file = named.setdefault(number, (name, file))
                if folded(first) != folded(name):
                    raise UserError(
                        f"class {number} is {first!r} in {first_file} but {name!r} in {file}; "
                        "keep the one that the labels were made with, and mend or remove the other"
                    )
        self.shared_files += filter(None, [source])
        return {number: name for number, (name, _) in named.items()}

    def _fill(self, photo: Photo) -> None:
        photo.path, photo.in_fractions = Path(self.ids[photo.id]), True
        if not (files := self._label_files(self.ids[photo.id])):
            return
        photo.label_file = Path(files[0])
        if others := [other for other in files[1:] if not filecmp.cmp(other, files[0], shallow=False)]:
            raise UserError(f"its labels could be {files[0]} or {others[0]}, which differ; move one away")
        lines = [line.partition("#")[0].strip() for line in read_text(photo.label_file).splitlines()]
        name = file_id(files[0], self._root)
        photo.annotations = [
            Annotation(place, f"{name}, line {place + 1}").then(self._shaped, line, lines)
            for place, line in enumerate(lines)
            if line
        ]

    def _shaped(self, annotation: Annotation, line: str, lines: list[str]) -> Annotation:
        try:
            kind, *values = map(float, _words(line))
        except ValueError:
            raise UserError(f"{line[:60]!r} is not made of numbers; {_LINE}") from None
        if self._named and kind not in self._named:
            raise UserError(
                f"class {kind:g} has no name in {self.shared_files[-1].name}, where classes count from 0; add it"
            )
        # After a box may come a confidence and a track's number, or a pose's keypoints.
        is_box = len(values) in (4, 5) or (len(values) > 5 and self._settings.kpt_shape) or _is_tracked(line, lines)
        if not is_box and (len(values) < 6 or len(values) % 2):
            raise UserError(f"the line has {len(values) + 1} numbers; {_LINE}. Poses need `kpt_shape` in data.yaml")
        values, slack = (values[:4], _SLACK) if is_box else (values, 0.5)  # a turned box's corner may be far out
        if not all(math.isfinite(value) and -slack <= value <= 1 + slack for value in values):
            raise UserError(
                "the numbers are not between 0 and 1; divide pixels by the picture's width and height, "
                "and end a polygon with its last corner, not a track's number"
            )
        annotation = replace(annotation, given=self._named.get(int(kind)) if self._named else None)
        if not is_box:
            box = Box(min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
            return replace(annotation, box=box, mask=Mask([values]))
        x, y, width, height = values
        return replace(annotation, box=Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2))


def _words(line: str) -> list[str]:
    """Without a point, a comma is a decimal one."""
    return line.replace(",", " " if "." in line else ".").split()


def _is_tracked(line: str, lines: list[str]) -> bool:
    """Seven numbers that end in a whole one are a tracked box, or a triangle at the edge. The file may tell which."""
    words = _words(line)
    if len(words) != 7 or not words[6].isdecimal():
        return False
    others = list(map(_words, lines))
    if any(len(other) == 7 and other[6].isdecimal() and float(other[6]) > 1 for other in others):
        return True
    if any(len(other) > 7 or (len(other) == 7 and not other[6].isdecimal()) for other in others):
        return False
    raise UserError(
        f"{words[5]} and {words[6]} may be a box's confidence and track number, or a triangle's last corner; "
        f"remove them, or write the corner as {words[5]} {words[6]}.0"
    )


def settings_file(folder: Path) -> Path | None:
    """data.yaml, or else the one YAML or Darknet file in the folder that has `names`."""
    files = [file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in (".yaml", ".yml", ".data")]
    found = [file for file in files if file.name in ("data.yaml", "dataset.yaml")][:1]
    found = found or [file for file in files if re.search(r"(^|[\r\n])names\s*[:=]", read_text(file))]
    if len(found) > 1:
        raise UserError(f"both {found[0]} and {found[1]} describe a data set; give one of them as the path")
    return found[0] if found else None


def _settings(source: Path) -> _Settings:
    if source.suffix.lower() not in (".yaml", ".yml", ".data"):
        return _Settings(names=_names_in(source), subsets={})
    text = read_text(source)
    try:
        if source.suffix.lower() == ".data":
            given = dict(re.findall(r"(\w+)[ \t]*=[ \t]*([^\r\n]*\S)", re.sub(r"#[^\r\n]*", "", text)))
        else:
            given = YAML(typ="base").load(text)  # all as text, or the classes `true` and `007` would change
        if not isinstance(given, dict):
            raise UserError("it must hold `key: value` lines, such as `names: [dog, cat]`")
        given = {str(key).lower(): value for key, value in given.items() if value not in ("", "null", "~")}
        subsets = {key: value for key, value in given.items() if _is_subset(key, value)}
        count = {"nc": given["classes"]} if source.suffix.lower() == ".data" and "classes" in given else {}
        return _Settings.parse(given | count | {"subsets": subsets})
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else " ".join(str(error).split())[:300]
        raise UserError(f"{source} is not valid YAML ({cause}); mend it") from None
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _is_subset(key: str, value: Any) -> bool:
    """CVAT gives each subset a key of the user's own choosing."""
    leads_to_pictures = isinstance(value, str) and re.search(r"\.txt$|\bimages\b", value)
    return bool(split_named(key) or (leads_to_pictures and key not in ("names", "path", "download")))


def _names_in(file: Path) -> dict[int, str]:
    names = [line.strip() for line in read_text(file).rstrip().splitlines()]
    if "" in names:
        raise UserError(f"line {names.index('') + 1} of {file} is blank, and a line's place is its class; mend it")
    return dict(enumerate(names))


def _pictures_listed_in(file: Path) -> Iterator[str]:
    for line in read_text(file).replace("\\", "/").splitlines():
        if "\0" in line:
            raise UserError(f"{file} is not a list of pictures; write one path on each line")
        if line.strip():
            yield os.path.normpath(os.path.join(file.parent, line.strip()))


def _label_places(picture: str) -> list[str]:
    """The `labels` folder that mirrors the last `images` folder, and the picture's own."""
    beside = f"{os.path.dirname(picture)}/"
    mirrors = [
        re.sub(r"^(.*)/(?:jpeg)?images/", rf"\1/{name}/", beside, flags=re.IGNORECASE) for name in ("labels", "Labels")
    ]
    return [folder[:-1] for folder in dict.fromkeys([*mirrors, beside])]
