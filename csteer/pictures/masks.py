"""A mask's pixels, from a PNG, COCO run lengths or polygons."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from csteer.errors import UserError
from csteer.items.regions import Mask
from csteer.pictures.media import open_mask_file, picture_size
from csteer.pictures.view import Size

Pixels = NDArray[np.bool_]  # [height, width]
Bounds = tuple[float, float, float, float]  # x0, y0, x1, y1

OVERSHOOT = 1.5  # pixels past the picture's edge that count as an annotation tool's rounding
_PACKED_RUN = re.compile(r"[P-o]{0,6}[0-O]")
_LONGEST_OUTLINE = 200  # in picture widths plus heights; pycocotools' memory grows with an outline's length


def decode_mask(mask: Mask, size: Size) -> Pixels:
    """Never empty, and of the picture's size."""
    if isinstance(mask.source, Path | str):
        return _from_file(Path(mask.source), size)
    return coco.decode(_encoded(mask.source, size)).astype(bool)


def measure_mask(mask: Mask, size: Size) -> tuple[Bounds, int]:
    """The bounds and the area. Checks all that `decode_mask` does, but makes pixels only of a file."""
    if isinstance(mask.source, Path | str):
        pixels = _from_file(Path(mask.source), size)
        return bounds_of(pixels), int(pixels.sum())
    encoded = _encoded(mask.source, size)
    x, y, width, height = coco.toBbox(encoded).tolist()
    return (x, y, x + width, y + height), int(coco.area(encoded))


def bounds_of(pixels: Pixels) -> tuple[int, int, int, int]:
    columns, rows = np.flatnonzero(pixels.any(axis=0)), np.flatnonzero(pixels.any(axis=1))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def _from_file(path: Path, size: Size) -> Pixels:
    _check_size(picture_size(path), size, f"the mask {path}", "save it at the picture's size")
    picture = open_mask_file(path)
    bands = np.atleast_3d(np.asarray(picture))
    if picture.mode in ("RGBA", "LA"):  # a shape on a clear ground, unless all of it is opaque
        bands = bands[..., :-1] if bands[..., -1].all() else bands[..., -1:]
    pixels = np.asarray(bands.any(axis=2))
    if not pixels.any():
        raise UserError(f"the mask {path} is empty; paint the region white on black, or remove it")
    return pixels


def _encoded(source: dict[str, Any] | list[Any], size: Size) -> Any:
    width, height = size
    if isinstance(source, dict):
        encoded = coco.frPyObjects({"size": [height, width], "counts": _runs(source, size)}, height, width)
    else:
        polygons = _polygons(source, size)
        encoded = coco.merge(coco.frPyObjects(polygons, height, width)) if polygons else None
    if encoded is None or not coco.area(encoded):
        raise UserError("the mask is empty; give one that covers at least a pixel, or remove the region")
    return encoded


def _runs(source: dict[str, Any], size: Size) -> list[int]:
    """Checked here because pycocotools reads stray memory when the runs do not fill the picture."""
    declared, counts = source.get("size"), source.get("counts")
    if not isinstance(declared, list | tuple) or len(declared) != 2 or not isinstance(counts, list | str | bytes):
        raise UserError('the mask is not COCO RLE; write it as {"size": [height, width], "counts": ...}')
    _check_size((declared[1], declared[0]), size, "the mask", "its `size` must be the picture's [height, width]")
    if isinstance(counts, bytes):
        counts = counts.decode("latin-1")
    runs = _unpacked(counts) if isinstance(counts, str) else counts
    if not all(isinstance(run, int) and run >= 0 for run in runs) or sum(runs) != size[0] * size[1]:
        raise UserError(f"the mask's `counts` are not whole runs that fill {size[0]}x{size[1]} pixels; encode it again")
    return runs


def _unpacked(counts: str) -> list[int]:
    """COCO's string holds signed numbers, 5 bits a character; from the fourth on, each adds to the one two back."""
    numbers = _PACKED_RUN.findall(counts)
    if "".join(numbers) != counts:
        return []
    runs: list[int] = []
    for number in numbers:
        value = sum(((ord(character) - 48) & 31) << 5 * place for place, character in enumerate(number))
        if number[-1] >= "@":
            value -= 1 << 5 * len(number)
        runs.append(value + (runs[-2] if len(runs) > 2 else 0))
    return runs


def _polygons(source: list[Any], size: Size) -> list[list[float]]:
    """Takes one polygon or several, each as x, y, x, y, ... or as [x, y] pairs."""
    try:
        several = bool(source) and np.ndim(source[0]) > 0 and np.shape(source[0]) != (2,)
        outlines = [np.asarray(part, dtype=float).reshape(-1, 2) for part in (source if several else [source])]
    except (TypeError, ValueError, OverflowError) as error:
        raise UserError("the mask is not a polygon; write it as [x, y, x, y, ...] or as a list of those") from error
    for corners in outlines:
        if not ((corners >= -OVERSHOOT) & (corners <= np.add(size, OVERSHOOT))).all():
            raise UserError(f"the polygon leaves the {size[0]}x{size[1]} picture; give its corners in pixels of it")
    if sum(np.abs(np.diff(corners, axis=0)).sum() for corners in outlines) > _LONGEST_OUTLINE * sum(size):
        raise UserError("the polygon's outline is too long; simplify it, or give the mask as RLE")
    return [corners.ravel().tolist() for corners in outlines if len(corners) >= 3]


def _check_size(found: tuple[Any, Any], size: Size, name: str, fix: str) -> None:
    if found != size:
        raise UserError(f"{name} is {found[0]}x{found[1]} but the picture is {size[0]}x{size[1]}; {fix}")
