"""Video files and folders of frames, read one wanted frame at a time."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL.Image import Image

from csteer.errors import UserError
from csteer.items.item import grouped
from csteer.items.limits import check_clip_length, check_shown_frames
from csteer.items.regions import Region, Size
from csteer.pictures.media import PictureSource, file_version, frame_files, is_picture, open_picture, picture_size

DEFAULT_FPS = 1.0


@dataclass(frozen=True)
class Clip:
    times: Sequence[float]  # of every frame, in seconds from the first
    size: Size  # upright
    read: Callable[[Sequence[int]], Iterator[Image]]  # the frames at these rising indices, upright RGB
    pixel_aspect: float = 1.0  # a player shows each pixel this many times as wide as high


def is_video(path: Path) -> bool:
    """Whether media that is given by its path alone is to be read as a clip."""
    return os.path.isdir(path) or (os.path.exists(path) and not is_picture(path))


def open_clip(path: Path, fps: float | None = None) -> Clip:
    """`fps` times a folder's frames; a file has its own timestamps."""
    if os.path.isdir(path):
        return clip_of_pictures(frame_files(path), DEFAULT_FPS if fps is None else fps)
    return _file_clip(*file_version(path))


def clip_of_pictures(pictures: Sequence[PictureSource], fps: float) -> Clip:
    if not (math.isfinite(fps) and fps > 0):
        raise UserError(f"fps is {fps}; give a number above 0")
    check_clip_length(len(pictures), "the clip")
    size = picture_size(pictures[0])

    def read(indices: Sequence[int]) -> Iterator[Image]:
        for index in indices:
            if (other := picture_size(pictures[index])) != size:
                raise _unrelated(pictures, index, size, other)
        return (open_picture(pictures[index]) for index in indices)

    return Clip([index / fps for index in range(len(pictures))], size, read)


def _unrelated(pictures: Sequence[PictureSource], index: int, first: Size, other: Size) -> UserError:
    picture = pictures[index]
    sizes = f"is {other[0]}x{other[1]} but the first is {first[0]}x{first[1]}"
    if not isinstance(picture, Path):
        return UserError(f"frame {index} {sizes}; give frames of one size, or give them as `images`")
    return UserError(
        f"a folder is read as the frames of one video, but {picture.parent} seems to hold separate photos: "
        f"{picture.name} {sizes}; name one photo, or ask about many with `csteer predict`"
    )


@lru_cache(maxsize=16)
def _file_clip(path: Path, *_version: int) -> Clip:
    from csteer.pictures.video_file import VideoFile  # FFmpeg is slow to load, and photos never need it

    file = VideoFile(path)
    return Clip(
        file.times, file.size, lambda indices: _of_one_size(file.read(indices), file.size, path), file.pixel_aspect
    )


def _of_one_size(frames: Iterable[Image], size: Size, path: Path) -> Iterator[Image]:
    for frame in frames:
        if frame.size != size:
            raise UserError(
                f"{path} changes from {size[0]}x{size[1]} to {frame.width}x{frame.height}; cut it where it does"
            )
        yield frame


def choose_frames(count: int, wanted: int, cited: Collection[int], regions: Sequence[Region]) -> list[int]:
    """`wanted` evenly spaced frames, or more where that is needed to keep every cited frame and every label."""
    if wanted < 1:
        raise UserError(f"frames is {wanted}; ask for at least 1")
    check_cited(cited, count)
    check_shown_frames(max(min(wanted, count), len(cited)))
    if count <= wanted:
        return list(range(count))
    labels_on: dict[int, set[str | None]] = {}
    for region in regions:
        labels_on.setdefault(region.frame, set()).add(region.label)
    spaced = _evenly_spaced(count, wanted, labels_on)
    needed = _showing_every_label(set(cited), labels_on, spaced)
    spare = spaced - needed
    for frame in sorted(needed - spaced)[: len(spare)]:
        spare.remove(_nearest(spare, frame))
    check_shown_frames(len(needed | spare))
    return sorted(needed | spare)


def check_cited(cited: Collection[int], count: int) -> None:
    for frame in sorted(cited):
        if not 0 <= frame < count:
            raise UserError(f"the text cites frame <{frame + 1}>, which the clip lacks; cite <1> to <{count}>")


def _evenly_spaced(count: int, wanted: int, marked: Collection[int]) -> set[int]:
    """Each moves to a marked frame within half a step, if there is one."""
    if wanted == 1:
        return {_nearest(marked or [count // 2], count // 2)}
    step = (count - 1) / (wanted - 1)
    near = grouped(marked, lambda frame: round(frame / step))
    return {_nearest(near.get(slot, [round(slot * step)]), slot * step) for slot in range(wanted)}


def _showing_every_label(kept: set[int], labels_on: dict[int, set[str | None]], preferred: set[int]) -> set[int]:
    missing = set().union(*labels_on.values()).difference(*(labels_on.get(frame, ()) for frame in kept))
    while missing:
        best = max(labels_on, key=lambda frame: (len(labels_on[frame] & missing), frame in preferred, -frame))
        kept = kept | {best}
        missing -= labels_on[best]
    return kept


def _nearest(frames: Collection[int], target: float) -> int:
    return min(frames, key=lambda frame: (abs(frame - target), frame))
