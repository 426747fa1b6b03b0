"""From an Item, or pictures in memory, to what the model is shown."""

from collections.abc import Hashable, Sequence

from PIL import Image

from csteer.errors import UserError
from csteer.items import limits
from csteer.items.item import Item
from csteer.items.markers import cited_frames
from csteer.items.regions import Region, label_regions
from csteer.pictures.areas import area_of
from csteer.pictures.frames import choose_frames
from csteer.pictures.media import PictureSource, open_picture, picture_size
from csteer.pictures.overlay import MarkStyle, draw_marks
from csteer.pictures.region_checks import check_drawable
from csteer.pictures.video import Clip, clip_of_pictures, open_clip
from csteer.pictures.view import Area, SeenSize, Size, View

_LONG_SIDE = 2048  # larger pictures are reduced to this, unless the model sees more
_TINY = 1.5  # a picture that the model enlarges by more is enlarged before the digits are drawn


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
    sizes = [picture_size(picture) for picture in pictures]
    drawn = _to_draw(regions, sizes, marked)
    shown = (_shown(open_picture(picture), index, drawn, style, seen, False) for index, picture in enumerate(pictures))
    return View(tuple(shown), marked=marked or bool(drawn), areas=_areas(regions, range(len(sizes)), sizes))


def view_key(item: Item) -> Hashable:
    """Equal for Items that render to the same View."""
    return item.images, item.video, item.fps, item.marked, repr(item.regions), frozenset(frames_cited_by(item))


def frames_cited_by(item: Item) -> set[int]:
    """Never by the answer: it must not shape what is shown, and both sides of a Pair must see the same."""
    return cited_frames("\n".join((item.question, *item.choices))) if item.video else set()


def _video_view(
    clip: Clip, regions: Sequence[Region], style: MarkStyle, seen: SeenSize, marked: bool, frames: int, cited: set[int]
) -> View:
    drawn = _to_draw(regions, [clip.size] * len(clip.times), marked)
    kept = choose_frames(len(clip.times), frames, cited, label_regions(regions))
    shown = (_shown(frame, index, drawn, style, seen, True) for index, frame in zip(kept, clip.read(kept), strict=True))
    return View(
        tuple(shown),
        marked=marked or bool(drawn),
        frames=tuple(kept),
        times=tuple(clip.times[index] for index in kept),
        cites_frames=bool(cited),
        areas=_areas(regions, kept, [clip.size] * len(kept)),
    )


def _to_draw(regions: Sequence[Region], sizes: Sequence[Size], marked: bool) -> Sequence[Region]:
    limits.check_regions(regions)
    labelled = label_regions(regions)
    check_drawable(labelled, sizes)
    return () if marked else labelled


def _areas(regions: Sequence[Region], frames: Sequence[int], sizes: Sequence[Size]) -> tuple[Area, ...]:
    """`frames` has each shown picture's index in the source."""
    places = {frame: place for place, frame in enumerate(frames)}
    shown = [(region, places[region.frame]) for region in label_regions(regions) if region.frame in places]
    return tuple(area_of(region, place, sizes[place]) for region, place in shown)


def _shown(
    picture: Image.Image, frame: int, regions: Sequence[Region], style: MarkStyle, seen: SeenSize, is_video: bool
) -> Image.Image:
    size = _canvas_size(picture.size, seen(picture.size, is_video), enlarge=bool(regions))
    canvas = picture if size == picture.size else picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    own = [region for region in regions if region.frame == frame]
    draw_marks(canvas, own, picture.size, style, seen(size, is_video))
    return canvas


def _canvas_size(size: Size, seen: Size, enlarge: bool) -> Size:
    least, most = sorted((seen[0] / size[0], seen[1] / size[1]))
    zoom = least if enlarge and least > _TINY else min(1, max(_LONG_SIDE / max(size), most))
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))
