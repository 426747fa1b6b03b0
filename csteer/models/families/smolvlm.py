import math
from typing import Any

from csteer.models.families.family import Family
from csteer.pictures.view import Size

TILE = 512


class SmolVLM(Family):
    """The first SmolVLM. It sees one square tile unless `max_pixels` allows more."""

    choices = "text"  # these models answer lettered choices at chance
    before_answer = " "
    has_video_format = False

    def _long_side(self, is_frame: bool) -> int:
        return TILE if is_frame else TILE * max(1, math.isqrt(self.max_pixels or 0) // TILE)

    def seen_size(self, size: Size, is_frame: bool) -> Size:
        side = self._long_side(is_frame)
        width, height = (math.ceil(length / max(size) * side / TILE) * TILE for length in size)
        return width, height

    def image_options(self, processor: Any, are_frames: bool) -> dict[str, Any]:
        side = self._long_side(are_frames)
        return {"do_image_splitting": side > TILE, "size": {"longest_edge": side}}

    def token_grid(self, processor: Any, tokens: int, size: Size) -> tuple[int, int]:
        return math.isqrt(processor.image_seq_len), math.isqrt(processor.image_seq_len)


class SmolVLM2(SmolVLM):
    has_video_format = True
