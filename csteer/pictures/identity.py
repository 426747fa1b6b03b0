"""Which Items show the same thing, whatever their files are called and however they were saved."""

import base64
import hashlib
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from csteer.files import content_digest, digest
from csteer.items.item import Item
from csteer.pictures.media import as_rgb, bands, file_version, frame_files, is_deep, open_picture

# A sketch is a picture's contrast, and 32 random sums over its thumbnail. The sums keep the distance between two
# thumbnails, yet show nothing of either. Stored versions hold sketches, so the signs must never change.
_SKETCH = "sketch#"
_SIDE, _SUMS = 32, 32
_BITS = np.unpackbits(np.frombuffer(hashlib.shake_128(b"csteer").digest(_SUMS * _SIDE * _SIDE * 3 // 8), np.uint8))
_SIGNS = (2.0 * _BITS - 1).reshape(_SUMS, -1) / np.sqrt(_BITS.size)
_SAME = 0.1  # of the contrast; a copy differs by less
_MOST_COPIES = 4  # more pictures that look alike are a fixed camera's, not copies


def picture_id(path: Path) -> str:
    """A hash of the upright pixels, so a renamed or losslessly converted copy has the same id."""
    return _identify(*file_version(path))[0]


def group_id(group: str) -> str:
    """A group may name a patient or a customer, and vector sets are passed around."""
    return f"group#{digest(group)}"


def side_key(item: Item) -> str:
    """Items with one key stay on one side of a split."""
    if item.group:
        return f"group:{item.group}"
    ids = _ids(item, item.plain or item.media)
    return ids[0] if len(ids) == 1 else digest(ids)


def content_ids(item: Item) -> frozenset[str]:
    """All by which `unseen` knows an Item again."""
    group = [group_id(item.group)] if item.group else []
    sketches = [] if item.video else [_identify(*file_version(path))[1] for path in item.images + item.plain]
    return frozenset([*_ids(item, item.media + item.plain), *group, *item.sources, *sketches])


def all_content_ids(items: Iterable[Item]) -> set[str]:
    return {name for item in items for name in content_ids(item)}


def unseen(items: Sequence[Item], seen: Collection[str]) -> list[Item]:
    """The Items that share no group and no picture with those content ids, not even as a resized or re-saved copy."""
    known = [_numbers(name) for name in seen if name.startswith(_SKETCH)]
    sketches = np.reshape(known, (-1, 1 + _SUMS))
    shared = {name for name in seen if not name.startswith(_SKETCH)}
    for name in all_content_ids(items):
        if name.startswith(_SKETCH) and _is_copy(_numbers(name), sketches):
            shared.add(name)
    return [item for item in items if not content_ids(item) & shared]


def _is_copy(sketch: NDArray[np.float64], others: NDArray[np.float64]) -> bool:
    """It is close to one of the others, and much closer than to the rest."""
    distances = np.sort(np.linalg.norm(others[:, 1:] - sketch[1:], axis=1))
    bound = min([_SAME * sketch[0], *distances[_MOST_COPIES : _MOST_COPIES + 1] / 2])
    return bool((distances < bound).any())


def _numbers(sketch: str) -> NDArray[np.float64]:
    return np.frombuffer(base64.b64decode(sketch.removeprefix(_SKETCH)), "<f2").astype(float)


def _ids(item: Item, paths: tuple[Path, ...]) -> list[str]:
    if not item.video:
        return [picture_id(path) for path in paths]
    return [found for path in paths for found in _video_ids(path)]


def _video_ids(path: Path) -> list[str]:
    if path.is_dir():
        return [picture_id(frame) for frame in frame_files(path)]
    return [content_digest(file_version(path)[0])]


@lru_cache(maxsize=65536)
def _identify(path: Path, *_version: int) -> tuple[str, str]:
    """The id and the sketch."""
    picture = open_picture(path, _as_hashed)
    hasher = hashlib.sha256(str(picture.size).encode())
    for _, band in bands(picture):
        hasher.update(band.tobytes())
    thumbnail = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), float)
    contrast = (thumbnail - thumbnail.mean(axis=(0, 1))).std()
    sketch = np.array([contrast, *_SIGNS @ thumbnail.ravel()], "<f2")
    return hasher.hexdigest()[:20], _SKETCH + base64.b64encode(sketch.tobytes()).decode()


def _as_hashed(picture: Image.Image) -> Image.Image:
    """The pixels behind a picture's id. Stored versions hold such ids, so deep pictures keep a fixed scale here."""
    if not is_deep(picture):
        return as_rgb(picture)
    fixed = Image.new("L", picture.size)
    for top, band in bands(picture):
        values = np.nan_to_num(np.asarray(band))
        values = (values.clip(0, 1) * 255).round() if picture.mode == "F" else values.clip(0, 65535) >> 8
        fixed.paste(Image.fromarray(values.astype(np.uint8)), (0, top))
    # Where that scale leaves only black and white, different pictures would share an id.
    return as_rgb(picture if fixed.getcolors(2) else fixed)
