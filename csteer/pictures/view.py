"""What the model is shown: pictures with their marks drawn."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL.Image import Image

from csteer.items.regions import Size

# The size at which a model sees a picture of a given size; the flag says that it is a video's frame.
SeenSize = Callable[[Size, bool], Size]
Fractions = tuple[float, float, float, float]  # x0, y0, x1, y1, as shares of a picture's width and height


@dataclass(frozen=True)
class Area:
    """Where a labelled region lies in one of a View's pictures."""

    label: str
    picture: int
    bounds: Fractions
    shape: Image  # grey and small, stretched over the bounds: 255 where the region fills it


@dataclass(frozen=True)
class View:
    pictures: tuple[Image, ...]  # RGB, upright
    marked: bool
    frames: tuple[int, ...] = ()  # video only: each picture's index in the source, from 0
    times: tuple[float, ...] = ()  # video only: each picture's time in seconds
    cites_frames: bool = False  # the text refers to single frames, so the model must be able to tell them apart
    opening: str = ""  # the chat text up to the last picture, where a conversation comes before it
    areas: tuple[Area, ...] = ()  # of the regions, whether csteer drew their marks or the user did

    @property
    def is_video(self) -> bool:
        return bool(self.frames)
