"""From an Item, or pictures in memory, to what the model is shown."""

from collections.abc import Hashable, Sequence

from PIL import Image

from csteer.errors import UserError
from csteer.items import limits
from csteer.items.item import Item
from csteer.items.markers import cited_frames
from csteer.items.regions import Region, label_regions
from csteer.pictures.areas import area_of
from csteer.pictures.canvas import canvas_size, check_cost
from csteer.pictures.frames import choose_frames
from csteer.pictures.media import PictureSource, open_picture, picture_size
from csteer.pictures.overlay import MarkStyle, draw_marks
from csteer.pictures.region_checks import check_drawable
from csteer.pictures.video import Clip, clip_of_pictures, open_clip
from csteer.pictures.view import Area, SeenSize, Size, View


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
