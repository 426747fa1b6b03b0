"""From an Item, or pictures in memory, to what the model is shown: whole and marked, or one region cut out."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from PIL.Image import Image

from csteer.errors import UserError
from csteer.items import limits
from csteer.items.item import Item
from csteer.items.markers import MARKER, cited_frames, labels_in
from csteer.items.regions import Box, Mask, Region, Size, label_regions
from csteer.pictures.masks import Bounds, area_of, clipped, measure_mask
from csteer.pictures.media import PictureSource, open_picture, open_scaled, picture_size, resized
from csteer.pictures.overlay import MarkStyle, draw_marks
from csteer.pictures.video import Clip, choose_frames, clip_of_pictures, open_clip
from csteer.pictures.view import SeenSize, View, crop

_LONG_SIDE = 2048  # larger pictures are reduced to this, unless the model sees more
_AT_FULL_SIZE = 16  # more pictures than this share the pixels of so many
_TINY = 1.5  # a picture that the model enlarges by more is enlarged before the digits are drawn
_PIXEL_BYTES = 4  # as Pillow holds RGB
_MARKED_THING = re.compile(rf"(?:\bthe \w+ (?:marked|labell?ed|numbered|at) )?{MARKER.pattern}", re.IGNORECASE)


def canvas_size(size: Size, seen: Size, enlarge: bool, pictures: int) -> Size:
    """`seen` is the size at which the model sees it, and `pictures` how many the question has."""
    long_side = _LONG_SIDE * min(1, math.sqrt(_AT_FULL_SIZE / pictures))
    least, most = sorted((seen[0] / size[0], seen[1] / size[1]))
    zoom = least if enlarge and least > _TINY else min(1, max(long_side / max(size), most))
    # A strip that the model squashes need not keep all its length.
    width, height = (min(side * zoom, max(2 * _LONG_SIDE, at_least)) for side, at_least in zip(size, seen, strict=True))
    return max(1, round(width)), max(1, round(height))


def check_cost(
    sizes: dict[int, Size], canvases: Sequence[Size], regions: Sequence[Region], drawn: Sequence[Region]
) -> None:
    """`sizes` has the shown pictures, by frame. A mask is decoded at its picture's size, one byte a pixel."""
    masks = [sizes[region.frame] for region in regions if isinstance(region, Mask) and region.frame in sizes]
    decoded = _PIXEL_BYTES * sum(map(math.prod, sizes.values())) + sum(map(math.prod, masks))
    pixels, labels = list(map(math.prod, canvases)), len({region.label for region in drawn})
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


def check_geometry(region: Region, size: Size) -> Bounds:
    """Gives the bounds of what lies on the picture."""
    if isinstance(region, Mask):
        return measure_mask(region, size)[0]
    values = [region.x0, region.y0, region.x1, region.y1] if isinstance(region, Box) else [region.x, region.y]
    name = f"the {type(region).__name__.lower()} ({', '.join(f'{value:g}' for value in values)})"
    if not all(map(math.isfinite, values)):
        raise UserError(f"{name} is not made of finite numbers; give pixels")
    if isinstance(region, Box) and (region.x1 <= region.x0 or region.y1 <= region.y0):
        raise UserError(f"{name} is inverted or empty; give x0, y0, x1, y1 (two corners, not a width and height)")
    x0, y0, x1, y1 = values if isinstance(region, Box) else values * 2
    return clipped((x0, y0, x1, y1), size, name)


@contextmanager
def _naming(region: Region) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        where = f" on frame {region.frame}" if region.frame else ""
        raise UserError(f"region [{region.label}]{where}: {error}") from error


def render(item: Item, style: MarkStyle, seen: SeenSize, frames: int = 16) -> View:
    try:
        media = open_clip(item.video, item.fps) if item.video else item.images
        return render_pictures(media, item.regions, style, seen, marked=item.marked, frames=frames, text=item.text)
    except UserError as error:
        raise UserError(f"item {item.id}: {error}") from error


def render_pictures(
    media: Sequence[PictureSource] | Clip,
    regions: Sequence[Region],
    style: MarkStyle,
    seen: SeenSize,
    *,
    marked: bool = False,
    fps: float | None = None,
    frames: int = 16,
    text: str = "",
    draw: bool = True,
) -> View:
    """With `fps` the pictures are a video, and the frames that `text` cites are kept. The pictures are not changed."""
    if not media:
        raise UserError("there is no picture; give at least one image or frame")
    limits.check_regions(regions)
    regions = label_regions(regions)
    drawn = regions if draw and not marked else ()
    enlarge = bool(regions) and not marked  # drawn or not, so that a picture has one size and one layout of tiles
    limits.check_marks(len({region.label for region in drawn}))
    if fps is not None and not isinstance(media, Clip):
        media = clip_of_pictures(media, fps)
    if isinstance(media, Clip):
        sizes = [media.size] * len(media.times)
        kept = choose_frames(len(sizes), frames, cited_frames(text), regions)
        played = max(1, round(media.size[0] * media.pixel_aspect)), media.size[1]  # regions stay in the stored pixels
        canvases = [canvas_size(played, seen(played, True), enlarge, len(kept))] * len(kept)
    else:
        limits.check_image_count(len(media))
        sizes, kept = list(map(picture_size, media)), list(range(len(media)))
        canvases = [canvas_size(size, seen(size, False), enlarge, len(sizes)) for size in sizes]
    check_cost({frame: sizes[frame] for frame in kept}, canvases, regions, drawn)
    check_drawable(regions, sizes)
    if isinstance(media, Clip):
        pictures = tuple(map(resized, media.read(kept), canvases))
        times = tuple(media.times[frame] for frame in kept)
        view = View(pictures, marked or bool(drawn), tuple(kept), times, cites_frames=bool(cited_frames(text)))
    else:
        view = View(tuple(map(open_scaled, media, canvases)), marked or bool(drawn))
    for frame, canvas in zip(kept, view.pictures, strict=True):
        on_frame = [region for region in drawn if region.frame == frame]
        draw_marks(canvas, on_frame, sizes[frame], style, seen(canvas.size, view.is_video))
    places = {frame: place for place, frame in enumerate(kept)}
    areas = [area_of(region, places[region.frame], sizes[region.frame]) for region in regions if region.frame in places]
    return replace(view, areas=tuple(areas))


def view_key(item: Item) -> Hashable:
    """Equal for Items that render to the same View."""
    return item.images, item.video, item.fps, item.marked, repr(item.regions), frozenset(frames_cited_by(item))


def frames_cited_by(item: Item) -> set[int]:
    """Never by the answer: it must not shape what is shown, and both sides of a Pair must see the same."""
    return cited_frames(item.text) if item.video else set()


def lone_region(item: Item) -> Region | None:
    """The region that a question is about, if it cites just one, and a picture without marks shows it."""
    cited = labels_in(item.question)
    regions = [region for region in label_regions(item.regions) if [region.label] == cited]
    is_about_it_alone = not labels_in(" ".join(item.choices)) and set(labels_in(item.answer)) <= set(cited)
    can_be_cut = item.images and item.without_marks() and is_about_it_alone
    return regions[0] if can_be_cut and len(regions) == 1 else None


def cut_out(item: Item) -> tuple[Image, Item]:
    """The picture, and the question with "this object" in place of the marker."""
    region, plain = lone_region(item), item.without_marks()
    assert region and plain
    picture = open_picture(plain.images[region.frame])
    cut = crop(picture, area_of(region, 0, picture.size).bounds)
    return cut, replace(plain, question=_MARKED_THING.sub("this object", item.question))
