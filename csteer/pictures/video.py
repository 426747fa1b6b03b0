"""Video files and folders of frames, read one wanted frame at a time."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import av
from av.container import InputContainer
from PIL.Image import Image

from csteer.errors import UserError
from csteer.items.limits import check_clip_length, check_pixels
from csteer.pictures.media import PictureSource, file_version, open_picture, picture_size
from csteer.pictures.view import Size

DEFAULT_FPS = 1.0
FRAME_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".gif", ".bmp", ".ppm", ".pgm", ".avif"}


@dataclass(frozen=True)
class Clip:
    times: Sequence[float]  # of every frame, in seconds from the first
    size: Size  # upright
    read: Callable[[Sequence[int]], Iterator[Image]]  # the frames at these rising indices, upright RGB


def open_clip(path: Path, fps: float | None = None) -> Clip:
    """`fps` times a folder's frames; a file has its own timestamps."""
    if path.is_dir():
        return clip_of_pictures(frame_files(path), DEFAULT_FPS if fps is None else fps)
    return _file_clip(*file_version(path))


def clip_of_pictures(pictures: Sequence[PictureSource], fps: float) -> Clip:
    if not (math.isfinite(fps) and fps > 0):
        raise UserError(f"fps is {fps}; give a number above 0")
    check_clip_length(len(pictures), "the clip")
    size = picture_size(pictures[0])

    def read(indices: Sequence[int]) -> Iterator[Image]:
        for index in indices:
            yield _of_size(open_picture(pictures[index]), size, index)

    return Clip([index / fps for index in range(len(pictures))], size, read)


def frame_files(folder: Path) -> list[Path]:
    """A folder's pictures in natural order: 2.jpg comes before 10.jpg."""
    files = [file for file in folder.iterdir() if file.suffix.lower() in FRAME_SUFFIXES and file.name[0] != "."]
    if not files:
        raise UserError(f"{folder} holds no frames; give a folder of JPEG or PNG files, or a video file")
    return sorted(files, key=_natural_order)


def _natural_order(file: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", file.stem.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], file.name


def _of_size(frame: Image, size: Size, index: int) -> Image:
    if frame.size != size:
        raise UserError(
            f"frame {index} is {frame.width}x{frame.height} but the first is {size[0]}x{size[1]}; "
            "give frames of one size, or give them as `images`"
        )
    return frame


@dataclass(frozen=True)
class _Index:
    stamps: list[int]  # each frame's timestamp, in the order shown
    key_stamps: list[int]
    key_packets: list[int]  # where each key frame lies among the packets


@lru_cache(maxsize=16)
def _file_clip(path: Path, _size: int, _modified: int) -> Clip:
    with _container(path) as container:
        stream = container.streams.video[0]
        check_pixels((stream.width, stream.height), str(path))
        check_clip_length(stream.frames, str(path))
        count, index = _scan(container, path)
        if index and stream.time_base:
            times = [float((stamp - index.stamps[0]) * stream.time_base) for stamp in index.stamps]
        else:
            times = [float(number / (stream.guessed_rate or 25)) for number in range(count)]
    if not times:
        raise UserError(f"{path} holds no frames; give an intact video file")
    (first,) = _read_file(path, index, None, [0])  # only a decoded frame tells its rotation
    return Clip(times, first.size, partial(_read_file, path, index, first.size))


def _scan(container: InputContainer, path: Path) -> tuple[int, _Index | None]:
    """Counts the frames without decoding them. There is no index where the container stores no display times."""
    index, count = _Index([], [], []), 0
    timed = container.format.name != "avi"  # whose timestamps FFmpeg only guesses
    for number, packet in enumerate(container.demux(video=0)):
        if not packet.size:
            continue
        count += 1
        check_clip_length(count, str(path))
        if packet.pts is None:
            timed = False
            continue
        if packet.is_keyframe:
            index.key_stamps.append(packet.pts)
            index.key_packets.append(number)
        if index.key_stamps and packet.pts >= index.key_stamps[0] and not packet.is_discard:
            index.stamps.append(packet.pts)
    index.stamps.sort()
    return count, index if timed and index.stamps else None


def _read_file(path: Path, index: _Index | None, size: Size | None, indices: Sequence[int]) -> Iterator[Image]:
    with _container(path) as container:
        if index:
            frames = _from_key_frames(container, index, indices)
        else:
            wanted = set(indices)
            frames = (frame for number, frame in enumerate(container.decode(video=0)) if number in wanted)
        for number in indices:
            frame = next(frames, None)
            if frame is None:
                raise UserError(f"cannot decode frame {number} of {path}; give an intact video file")
            picture = frame.to_image().rotate(frame.rotation, expand=True)
            yield _of_size(picture, size or picture.size, number)


def _from_key_frames(container: InputContainer, index: _Index, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
    """Skips the packets before each wanted frame's key frame: unlike seeking, that is exact in every container."""
    stream = container.streams.video[0]
    pending = [index.stamps[number] for number in reversed(indices)]
    for number, packet in enumerate(container.demux(stream)):
        if number < index.key_packets[bisect_right(index.key_stamps, pending[-1]) - 1]:
            stream.codec_context.flush_buffers()
            continue
        for frame in packet.decode():
            while frame.pts is not None and frame.pts >= pending[-1]:
                yield frame
                pending.pop()
                if not pending:
                    return


@contextmanager
def _container(path: Path) -> Iterator[InputContainer]:
    try:
        with av.open(str(path), metadata_errors="ignore") as container:
            if not container.streams.video:
                raise UserError(f"{path} has no video stream; give a video file or a folder of frames")
            yield container
    except av.FFmpegError as error:
        raise UserError(f"cannot read {path} as a video: {error.strerror}; give an intact video file") from error
