import math
from typing import Any

from csteer.models.families.family import Family
from csteer.pictures.view import Size, View

TILE, MOST_TILES = 448, 12


class InternVL(Family):
    def _tiles(self, is_frame: bool) -> int:
        if is_frame:
            return 1
        return max(1, self.max_pixels // TILE**2) if self.max_pixels else MOST_TILES

    def seen_size(self, size: Size, is_frame: bool) -> Size:
        if (tiles := self._tiles(is_frame)) == 1:
            return TILE, TILE
        scale = math.sqrt(tiles * TILE**2 / math.prod(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def image_options(self, processor: Any, are_frames: bool) -> dict[str, Any]:
        tiles = self._tiles(are_frames)
        return {"crop_to_patches": tiles > 1, "max_patches": tiles}

    def token_grid(self, processor: Any, tokens: int, size: Size) -> tuple[int, int]:
        return math.isqrt(processor.image_seq_length), math.isqrt(processor.image_seq_length)

    def video_options(self, processor: Any, view: View) -> dict[str, Any]:
        # The checkpoint's video settings give 384 px frames, which the model cannot take, and another mean.
        images = processor.image_processor
        return {"size": {"height": TILE, "width": TILE}, "image_mean": images.image_mean, "image_std": images.image_std}
