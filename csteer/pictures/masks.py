"""A mask's pixels, from a PNG, COCO run lengths or polygons."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco

from csteer.errors import UserError
from csteer.items.regions import Box, Mask, Point, Region, Size
from csteer.pictures.media import bands, is_deep, open_picture, picture_size
from csteer.pictures.view import Area

Pixels = NDArray[np.bool_]  # [height, width]
Bounds = tuple[float, float, float, float]  # x0, y0, x1, y1

OVERSHOOT = 1.5  # pixels past the picture's edge that count as an annotation tool's rounding
_NEARLY_BLACK = 32  # what quantising can make of black
_PACKED_RUN = re.compile(r"[P-o]{0,6}[0-O]")
_LONGEST_OUTLINE = 200  # in picture widths plus heights; pycocotools' memory grows with an outline's length


class EmptyMask(UserError):
    pass


def decode_mask(mask: Mask, size: Size) -> Pixels:
    """Never empty, and of the picture's size."""
    if isinstance(mask.source, Path | str):
        return _from_file(Path(mask.source), size)
    return coco.decode(_encoded(mask.source, size)).astype(bool)


def encode_mask(pixels: Pixels) -> Mask:
    encoded = coco.encode(np.asfortranarray(pixels, np.uint8))
    return Mask({"size": encoded["size"], "counts": encoded["counts"].decode()})


def measure_mask(mask: Mask, size: Size) -> tuple[Bounds, int]:
    """The bounds and the area. Checks all that `decode_mask` does, but makes pixels only of a file."""
    if isinstance(mask.source, Path | str):
        pixels = _from_file(Path(mask.source), size)
        return bounds_of(pixels), int(pixels.sum())
    encoded = _encoded(mask.source, size)
    x, y, width, height = coco.toBbox(encoded).tolist()
    return (x, y, x + width, y + height), int(coco.area(encoded))


def mask_shape(mask: Mask, size: Size, step: int) -> tuple[Bounds, Pixels]:
    """The bounds, and within them a cell for each `step` x `step` pixels, set if the mask touches it."""
    if isinstance(mask.source, Path | str):
        pixels = _from_file(Path(mask.source), size)
        x0, y0, x1, y1 = bounds = bounds_of(pixels)
        rows = np.logical_or.reduceat(pixels[y0:y1, x0:x1], range(0, y1 - y0, step), axis=0)
        return bounds, np.logical_or.reduceat(rows, range(0, x1 - x0, step), axis=1)
    # Runs go down the columns. Cut at each column's end, they are upright strokes, so no pixel need be visited.
    ends = np.cumsum(_unpacked(_encoded(mask.source, size)["counts"].decode()))
    cuts = np.union1d(ends, np.arange(size[0]) * size[1])
    is_set = np.searchsorted(ends, cuts[:-1], side="right") % 2 == 1
    columns, tops = np.divmod(cuts[:-1][is_set], size[1])
    lasts = tops + np.diff(cuts)[is_set] - 1
    x0, y0, x1, y1 = int(columns.min()), int(tops.min()), int(columns.max()) + 1, int(lasts.max()) + 1
    changes = np.zeros((math.ceil((y1 - y0) / step) + 1, math.ceil((x1 - x0) / step)), np.int32)
    np.add.at(changes, ((tops - y0) // step, (columns - x0) // step), 1)
    np.add.at(changes, ((lasts - y0) // step + 1, (columns - x0) // step), -1)
    return (x0, y0, x1, y1), changes.cumsum(axis=0, dtype=np.int32)[:-1] > 0


def clipped(bounds: Bounds, size: Size, name: str) -> Bounds:
    """Tools and detectors overshoot the edge. A shape that lies mostly outside was made for another picture."""
    x0, y0, x1, y1 = bounds
    if max(bounds) <= OVERSHOOT and any(0 < value < 1 for value in bounds):
        raise UserError(f"{name} looks like fractions of the picture; multiply by its size, {size[0]}x{size[1]}")
    for start, end, side in ((x0, x1, size[0]), (y0, y1, size[1])):
        if not min(end, side + OVERSHOOT) - max(start, -OVERSHOOT) >= (end - start) / 2:
            raise UserError(
                f"{name} lies outside the {size[0]}x{size[1]} picture; give pixels of the picture as a viewer shows it"
            )
    # What lies just past the edge keeps the last pixel.
    return (
        min(max(x0, 0), size[0] - 1),
        min(max(y0, 0), size[1] - 1),
        min(max(x1, 1), size[0]),
        min(max(y1, 1), size[1]),
    )


def bounds_of(pixels: Pixels) -> tuple[int, int, int, int]:
    columns, rows = np.flatnonzero(pixels.any(axis=0)), np.flatnonzero(pixels.any(axis=1))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def _from_file(path: Path, size: Size) -> Pixels:
    _check_size(picture_size(path), size, f"the mask {path}", "save it at the picture's size")
    pixels = np.asarray(open_picture(path, lambda stored: _painted(stored, path))).astype(bool)
    if not pixels.any():
        raise UserError(f"the mask {path} is empty; paint the region white on black, or remove it")
    return pixels


def _painted(stored: Image.Image, path: Path) -> Image.Image:
    """A shape on a clear ground if any of it is clear, and else all that is not the ground's black."""
    if stored.has_transparency_data:
        opaque = _in_bands(stored, lambda band: np.asarray(band.convert("RGBA").getchannel("A")) > 0)
        if opaque.getextrema()[0] == 0:
            return opaque
    if stored.format in ("JPEG", "MPO", "AVIF") or (stored.format == "WEBP" and b"VP8L" not in path.read_bytes()):
        raise UserError(f"{path} is a lossy {stored.format}, whose noise would count as the mask; save it as PNG")
    if stored.mode == "P":
        painted_entries = _painted_entries(stored)
        return _in_bands(stored, lambda band: painted_entries[np.asarray(band)])
    if is_deep(stored):
        painted = _in_bands(stored, lambda band: np.nan_to_num(np.asarray(band)) != 0)
    else:
        painted = _in_bands(stored, lambda band: np.asarray(band.convert("RGB")).any(axis=2))
    if painted.getextrema()[0] and not is_deep(stored) and stored.getcolors(1) is None:
        raise UserError(f"the mask {path} has no black or clear ground; paint the region white on black")
    return painted


def _painted_entries(stored: Image.Image) -> Pixels:
    """The ground is black if the palette shows a shape on black, and else entry 0, as in a map of labels."""
    brightness = np.zeros(256)
    colours = np.reshape(stored.getpalette() or [], (-1, 3))
    brightness[: len(colours)] = colours.max(axis=1, initial=0)
    used = brightness[np.flatnonzero(stored.histogram())]
    if used.min() < _NEARLY_BLACK and len(set(used)) > 1:
        return brightness > (_NEARLY_BLACK if used.max() >= 4 * _NEARLY_BLACK else used.min())
    if len(used) == 1:
        return brightness >= _NEARLY_BLACK
    return np.arange(256) > 0


def _in_bands(stored: Image.Image, is_painted: Callable[[Image.Image], Any]) -> Image.Image:
    painted = Image.new("1", stored.size)
    for top, band in bands(stored):
        painted.paste(Image.fromarray(is_painted(band)), (0, top))
    return painted


def _encoded(source: dict[str, Any] | list[Any], size: Size) -> Any:
    width, height = size
    if isinstance(source, dict):
        encoded = coco.frPyObjects({"size": [height, width], "counts": _runs(source, size)}, height, width)
    else:
        polygons = _checked_polygons(read_polygons(source), size)
        encoded = coco.merge(coco.frPyObjects(polygons, height, width)) if polygons else None
    if encoded is None or not coco.area(encoded):
        raise EmptyMask("the mask is empty; give one that covers at least a pixel, or remove the region")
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


def read_polygons(source: list[Any]) -> list[NDArray[np.float64]]:
    """Takes one polygon or several, each as x, y, x, y, ... or as [x, y] pairs."""
    try:
        several = bool(source) and np.ndim(source[0]) > 0 and np.shape(source[0]) != (2,)
        outlines = [np.asarray(part, dtype=float).reshape(-1, 2) for part in (source if several else [source])]
    except (TypeError, ValueError, OverflowError) as error:
        raise UserError("the mask is not a polygon; write it as [x, y, x, y, ...] or as a list of those") from error
    return [corners for corners in outlines if len(corners) >= 3]


def _checked_polygons(outlines: list[NDArray[np.float64]], size: Size) -> list[list[float]]:
    if not outlines:
        return []
    points = np.concatenate(outlines)
    if not np.isfinite(points).all():
        raise UserError("the polygon is not made of finite numbers; give pixels")
    if len(points) > 8 and len(np.unique(points)) <= 2:
        raise UserError("the mask looks like rows of pixels, not a polygon; give it as COCO RLE, or as a PNG's path")
    clipped((*points.min(axis=0), *points.max(axis=0)), size, "the polygon")
    if sum(np.abs(np.diff(corners, axis=0)).sum() for corners in outlines) > _LONGEST_OUTLINE * sum(size):
        raise UserError("the polygon's outline is too long; simplify it, or give the mask as RLE")
    return [corners.ravel().tolist() for corners in outlines]


def _check_size(found: tuple[Any, Any], size: Size, name: str, fix: str) -> None:
    if found != size:
        raise UserError(f"{name} is {found[0]}x{found[1]} but the picture is {size[0]}x{size[1]}; {fix}")


_POINT_REACH = 1 / 16  # of the picture, to each side
_SHAPE_SIDE = 64  # finer than any model's grid of tokens


def area_of(region: Region, picture: int, size: Size) -> Area:
    """`region` is checked and labelled; `picture` is its place among the View's pictures."""
    width, height = size
    shape = Image.new("L", (1, 1), 255)
    if isinstance(region, Point):
        across, down = _POINT_REACH * width, _POINT_REACH * height
        x0, y0 = max(region.x - across, 0), max(region.y - down, 0)
        x1, y1 = min(max(region.x + across, 1), width), min(max(region.y + down, 1), height)
    elif isinstance(region, Box):
        x0, y0, x1, y1 = clipped((region.x0, region.y0, region.x1, region.y1), size, "the box")
    else:
        (x0, y0, x1, y1), pixels = mask_shape(region, size, max(1, max(size) // 1024))
        shape = Image.fromarray(pixels).convert("L")
        shape.thumbnail((_SHAPE_SIDE, _SHAPE_SIDE), Image.Resampling.BOX)
    return Area(str(region.label), picture, (x0 / width, y0 / height, x1 / width, y1 / height), shape)
