"""From an Item, or pictures in memory, to what the model is shown."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from PIL import Image

from csteer.errors import UserError
from csteer.items import limits
from csteer.items.item import Item
from csteer.items.markers import MARKER, cited_frames
from csteer.items.regions import Box, Mask, Region, Size, label_regions
from csteer.pictures.masks import OVERSHOOT, area_of, measure_mask
from csteer.pictures.media import PictureSource, open_picture, picture_size
from csteer.pictures.overlay import MarkStyle, draw_marks
from csteer.pictures.video import Clip, choose_frames, clip_of_pictures, open_clip
from csteer.pictures.view import Area, SeenSize, View

_LONG_SIDE = 2048  # larger pictures are reduced to this, unless the model sees more
_AT_FULL_SIZE = 16  # more pictures than this share the pixels of so many
_TINY = 1.5  # a picture that the model enlarges by more is enlarged before the digits are drawn
_PIXEL_BYTES = 4  # as Pillow holds RGB


def canvas_size(size: Size, seen: Size, enlarge: bool, pictures: int) -> Size:
    """`seen` is the size at which the model sees it, and `pictures` how many the question has."""
    long_side = _LONG_SIDE * min(1, math.sqrt(_AT_FULL_SIZE / pictures))
    least, most = sorted((seen[0] / size[0], seen[1] / size[1]))
    zoom = least if enlarge and least > _TINY else min(1, max(long_side / max(size), most))
    # A strip that the model squashes need not keep all its length.
    width, height = (min(side * zoom, max(2 * _LONG_SIDE, at_least)) for side, at_least in zip(size, seen, strict=True))
    return max(1, round(width)), max(1, round(height))


def check_cost(sizes: dict[int, Size], canvases: Sequence[Size], regions: Sequence[Region]) -> None:
    """`sizes` has the shown pictures, by frame. A mask is decoded at its picture's size, one byte a pixel."""
    masks = [sizes[region.frame] for region in regions if isinstance(region, Mask) and region.frame in sizes]
    decoded = _PIXEL_BYTES * sum(map(math.prod, sizes.values())) + sum(map(math.prod, masks))
    pixels, labels = list(map(math.prod, canvases)), len({region.label for region in regions})
    limits.check_rendering(decoded, _PIXEL_BYTES * sum(pixels) + labels * max(pixels))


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


def render(item: Item, style: MarkStyle, seen: SeenSize, frames: int = 16) -> View:
    try:
        if item.video:
            clip = open_clip(item.video, item.fps)
            return _video_view(clip, item.regions, style, seen, item.marked, frames, frames_cited_by(item))
        return render_pictures(item.images, item.regions, style, seen, marked=item.marked)
    except UserError as error:
        raise UserError(f"item {item.id}: {error}") from error


def render_pictures(
    pictures: Sequence[PictureSource],
    regions: Sequence[Region],
    style: MarkStyle,
    seen: SeenSize,
    *,
    marked: bool = False,
    fps: float | None = None,
    frames: int = 16,
    text: str = "",
) -> View:
    """With `fps` the pictures are a video, and the frames that `text` cites are kept. The pictures are not changed."""
    if not pictures:
        raise UserError("there is no picture; give at least one image or frame")
    if fps is not None:
        return _video_view(clip_of_pictures(pictures, fps), regions, style, seen, marked, frames, cited_frames(text))
    limits.check_image_count(len(pictures))
    sizes, labelled = [picture_size(picture) for picture in pictures], _labelled(regions)
    drawn = () if marked else labelled
    canvases = [canvas_size(size, seen(size, False), bool(drawn), len(sizes)) for size in sizes]
    check_cost(dict(enumerate(sizes)), canvases, labelled)
    check_drawable(labelled, sizes)
    shown = [_resized(open_picture(picture), size) for picture, size in zip(pictures, canvases, strict=True)]
    for index, canvas in enumerate(shown):
        draw_marks(canvas, _on_frame(drawn, index), sizes[index], style, seen(canvas.size, False))
    return View(tuple(shown), marked=marked or bool(drawn), areas=_areas(labelled, range(len(sizes)), sizes))


def view_key(item: Item) -> Hashable:
    """Equal for Items that render to the same View."""
    return item.images, item.video, item.fps, item.marked, repr(item.regions), frozenset(frames_cited_by(item))


def frames_cited_by(item: Item) -> set[int]:
    """Never by the answer: it must not shape what is shown, and both sides of a Pair must see the same."""
    return cited_frames("\n".join((item.question, *item.choices))) if item.video else set()


def _video_view(
    clip: Clip, regions: Sequence[Region], style: MarkStyle, seen: SeenSize, marked: bool, frames: int, cited: set[int]
) -> View:
    labelled = _labelled(regions)
    drawn = () if marked else labelled
    kept = choose_frames(len(clip.times), frames, cited, labelled)
    played = max(1, round(clip.size[0] * clip.pixel_aspect)), clip.size[1]  # regions stay in the stored pixels
    size = canvas_size(played, seen(played, True), bool(drawn), len(kept))
    check_cost(dict.fromkeys(kept, clip.size), [size] * len(kept), labelled)
    check_drawable(labelled, [clip.size] * len(clip.times))
    shown = [_resized(frame, size) for frame in clip.read(kept)]
    for index, canvas in zip(kept, shown, strict=True):
        draw_marks(canvas, _on_frame(drawn, index), clip.size, style, seen(size, True))
    return View(
        tuple(shown),
        marked=marked or bool(drawn),
        frames=tuple(kept),
        times=tuple(clip.times[index] for index in kept),
        cites_frames=bool(cited),
        areas=_areas(labelled, kept, [clip.size] * len(kept)),
    )


def _labelled(regions: Sequence[Region]) -> Sequence[Region]:
    limits.check_regions(regions)
    return label_regions(regions)


def _areas(regions: Sequence[Region], frames: Sequence[int], sizes: Sequence[Size]) -> tuple[Area, ...]:
    """`frames` has each shown picture's index in the source."""
    places = {frame: place for place, frame in enumerate(frames)}
    shown = [(region, places[region.frame]) for region in regions if region.frame in places]
    return tuple(area_of(region, place, sizes[place]) for region, place in shown)


def _on_frame(regions: Sequence[Region], frame: int) -> list[Region]:
    return [region for region in regions if region.frame == frame]


def _resized(picture: Image.Image, size: Size) -> Image.Image:
    return picture if size == picture.size else picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
