"""Whether labelled regions can be drawn on their pictures."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from csteer.errors import UserError
from csteer.items.markers import MARKER
from csteer.items.regions import Box, Mask, Region
from csteer.pictures.masks import OVERSHOOT, measure_mask
from csteer.pictures.view import Size


def check_drawable(regions: Sequence[Region], sizes: Sequence[Size]) -> None:
    """`sizes` has one entry for each image or frame."""
    taken = set()
    for region in regions:
        with _naming(region):
            if not (region.label and region.label.isascii() and MARKER.fullmatch(f"[{region.label}]")):
                raise UserError("the label cannot be drawn; use up to 24 ASCII letters or digits, without brackets")
            if not 0 <= region.frame < len(sizes):
                raise UserError(f"there is no frame {region.frame}; `frame` counts from 0, here to {len(sizes) - 1}")
            if (region.label, region.frame) in taken:
                raise UserError("the label is used twice on one picture; give each region its own, or name its `frame`")
            taken.add((region.label, region.frame))
            check_geometry(region, sizes[region.frame])


def check_geometry(region: Region, size: Size) -> None:
    if isinstance(region, Mask):
        measure_mask(region, size)
        return
    values = [region.x0, region.y0, region.x1, region.y1] if isinstance(region, Box) else [region.x, region.y]
    name = f"the {type(region).__name__.lower()} ({', '.join(f'{value:g}' for value in values)})"
    if not all(map(math.isfinite, values)):
        raise UserError(f"{name} is not made of finite numbers; give pixels")
    if isinstance(region, Box) and (region.x1 <= region.x0 or region.y1 <= region.y0):
        raise UserError(f"{name} is inverted or empty; give x0, y0, x1, y1 (two corners, not a width and height)")
    inside = all(-OVERSHOOT <= value <= side + OVERSHOOT for value, side in zip(values, size * 2, strict=False))
    if not inside:
        raise UserError(
            f"{name} lies outside the {size[0]}x{size[1]} picture; give pixels of the picture as a viewer shows it"
        )
    if max(values) <= OVERSHOOT and any(0 < value < 1 for value in values):
        raise UserError(f"{name} looks like fractions of the picture; multiply by its size, {size[0]}x{size[1]}")


@contextmanager
def _naming(region: Region) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        where = f" on frame {region.frame}" if region.frame else ""
        raise UserError(f"region [{region.label}]{where}: {error}") from error
