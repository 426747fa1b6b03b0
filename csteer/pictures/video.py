"""Video files and folders of frames, read one wanted frame at a time."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL.Image import Image

from csteer.errors import UserError
from csteer.items.limits import check_clip_length
from csteer.pictures.folders import frame_files, is_picture
from csteer.pictures.media import PictureSource, file_version, open_picture, picture_size
from csteer.pictures.view import Size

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
def _file_clip(path: Path, _size: int, _modified: int) -> Clip:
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
