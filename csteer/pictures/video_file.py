"""A video file's frames as a player shows them, decoding only what the wanted ones need."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.format import Flags
from PIL.Image import Image, Transpose

from csteer.errors import UserError
from csteer.items.limits import check_clip_length, check_pixels
from csteer.items.regions import Size

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, numbered as in ITU-T H.273
_WIDE_PRIMARIES = (9, 11, 12)  # BT.2020 and P3
_LONGEST_PAUSE = 10  # seconds; in a broadcast stream a longer one is the start of another recording
_DECODER_BYTES = 56  # for each pixel: reference frames, and the copies that converting makes


@dataclass
class _Index:
    stamps: list[int] = field(default_factory=list)  # each frame's timestamp, in the order shown
    key_stamps: list[int] = field(default_factory=list)
    key_packets: list[int] = field(default_factory=list)  # where each key frame lies among the packets


class VideoFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as (container, stream):
            check_pixels((stream.width, stream.height), str(path), _DECODER_BYTES)
            check_clip_length(stream.frames, str(path))
            count, self._index = _scan(container, stream, path)
            if self._index and stream.time_base:
                stamps = self._index.stamps
                self.times = [float((stamp - stamps[0]) * stream.time_base) for stamp in stamps]
            else:
                self.times = [float(number / (stream.guessed_rate or 25)) for number in range(count)]
            aspect = float(stream.sample_aspect_ratio or 1)
        if not self.times:
            raise UserError(f"{path} holds no frames; give an intact video file")
        (first,) = self._decode([0])  # only a decoded frame tells its rotation
        self.size: Size = _upright(first.to_image(), first).size
        self.pixel_aspect = 1 / aspect if first.rotation % 180 else aspect

    def read(self, indices: Sequence[int]) -> Iterator[Image]:
        to_sdr = None
        for frame in self._decode(indices):
            shown = frame
            if frame.color_trc in _HDR_TRANSFERS or frame.color_primaries in _WIDE_PRIMARIES:
                to_sdr = to_sdr or _sdr_filter(frame)  # its tables take seconds to make
                shown = self._filtered(frame, to_sdr)
            yield _upright(shown.to_image(), frame)

    def _decode(self, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
        with self._opened() as (container, stream):
            if self._index:
                frames = _from_key_frames(container, stream, self._index, indices)
            else:
                wanted = set(indices)
                frames = (frame for number, frame in enumerate(container.decode(stream)) if number in wanted)
            for number in indices:
                if (frame := next(frames, None)) is None:
                    raise UserError(f"cannot decode frame {number} of {self._path}; give an intact video file")
                yield frame

    def _filtered(self, frame: av.VideoFrame, graph: Graph) -> av.VideoFrame:
        try:
            graph.vpush(frame)
            return graph.vpull()
        except av.FFmpegError as error:
            raise UserError(f"cannot convert the colours of {self._path}; export it as SDR (BT.709)") from error

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            with av.open(str(self._path), metadata_errors="ignore") as container:
                stream = container.streams.best("video")
                # FFmpeg plays a text file as the picture of a terminal.
                if not isinstance(stream, av.VideoStream) or not stream.codec_context or container.format.name == "tty":
                    raise UserError(f"{self._path} is neither a picture nor a video; give one, or a folder of frames")
                if {"mif1", "heic", "avif"} & {container.metadata.get("major_brand")}:
                    raise UserError(f"{self._path} is a HEIF photo, of which a video holds one tile; save it as JPEG")
                yield container, stream
        except av.FFmpegError as error:
            raise UserError(
                f"cannot read {self._path} as a video: {error.strerror}; give an intact video or picture file"
            ) from error


def _scan(container: InputContainer, stream: av.VideoStream, path: Path) -> tuple[int, _Index | None]:
    """Counts the frames without decoding them. There is no index where the timestamps are not one rising clock."""
    index, count, previous = _Index(), 0, None
    timed = container.format.name != "avi"  # whose timestamps FFmpeg only guesses
    may_jump = Flags.ts_discont in Flags(container.format.flags)
    for number, packet in enumerate(container.demux(stream)):
        if not packet.size:
            continue
        count += 1
        check_clip_length(count, str(path))
        if packet.pts is None:
            timed = False
            continue
        if may_jump and packet.dts is not None:
            timed &= previous is None or 0 < (packet.dts - previous) * packet.time_base <= _LONGEST_PAUSE
            previous = packet.dts
        if packet.is_keyframe:
            timed &= not index.key_stamps or packet.pts > index.key_stamps[-1]
            index.key_stamps.append(packet.pts)
            index.key_packets.append(number)
        if index.key_stamps and packet.pts >= index.key_stamps[0] and not packet.is_discard:
            index.stamps.append(packet.pts)
    index.stamps.sort()
    return count, index if timed and index.stamps else None


def _from_key_frames(
    container: InputContainer, stream: av.VideoStream, index: _Index, indices: Sequence[int]
) -> Iterator[av.VideoFrame]:
    """Skips the packets before each wanted frame's key frame: unlike seeking, that is exact in every container."""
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


def _sdr_filter(frame: av.VideoFrame) -> Graph:
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base),
        graph.add("scale", "out_transfer=bt709:out_primaries=bt709"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    )
    return graph


def _upright(picture: Image, frame: av.VideoFrame) -> Image:
    """A display matrix is a turn, after a flip if its determinant is negative."""
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if a * d < b * c:
            picture = picture.transpose(Transpose.FLIP_TOP_BOTTOM)
    return picture.rotate(frame.rotation, expand=True)
