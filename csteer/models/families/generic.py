import math
from typing import Any

from PIL import Image

from csteer.items.regions import Size
from csteer.models.families.family import Family
from csteer.pictures.view import View

IMAGE_PIXELS, FRAME_PIXELS = 1024 * 1024, 640 * 480
SEEN_SIDE = 448  # a processor may reduce a picture to about this, so marks are drawn to be legible there


class Generic(Family):
    """Any model, as its processor shows it a picture. Frames are shown as labelled images."""

    has_fast_engine = False
    has_video_format = False

    def seen_size(self, size: Size, is_frame: bool) -> Size:
        size = self._bounded(size, is_frame)
        return _scaled(size, SEEN_SIDE / max(size))

    def pictures(self, view: View) -> list[Image.Image]:
        return [p.resize(self._bounded(p.size, view.is_video), Image.Resampling.LANCZOS) for p in view.pictures]

    def image_options(self, processor: Any, are_frames: bool) -> dict[str, Any]:
        if not getattr(processor.image_processor, "do_center_crop", False):
            return {}
        # A crop would cut off the regions near an edge.
        crop = processor.image_processor.crop_size
        return {"do_center_crop": False, "size": {"height": crop["height"], "width": crop["width"]}}

    def _bounded(self, size: Size, is_frame: bool) -> Size:
        most = self.max_pixels or (FRAME_PIXELS if is_frame else IMAGE_PIXELS)
        return _scaled(size, math.sqrt(most / math.prod(size)))


def _scaled(size: Size, scale: float) -> Size:
    """Never larger."""
    return size if scale >= 1 else (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))


class LlavaOneVision(Generic):
    """Its processor cuts as many tiles as a picture's size asks for, so bounding the picture bounds the tokens."""

    has_fast_engine = True
    has_video_format = True
