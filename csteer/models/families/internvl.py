import math
from collections.abc import Sequence
from typing import Any

from csteer.items.regions import Size
from csteer.models.families.family import Cells, Family, tiled
from csteer.pictures.view import View

TILE, MOST_TILES = 448, 12


class InternVL(Family):
    knows_layout = True
    picture_tags = "<img>", "</img>"
    least_tokens = 256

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

    def token_cells(
        self, processor: Any, sizes: Sequence[Size], as_video: bool, tokens: Sequence[int], runs: Sequence[int]
    ) -> list[Cells]:
        # Each picture is its tiles, if it has several, and then the whole of it.
        side, cells = math.isqrt(processor.image_seq_length), []
        for picture, ((width, height), run) in enumerate(zip(sizes, runs, strict=False)):
            if tiles := run // side**2 - 1:
                fitting = [columns for columns in range(1, tiles + 1) if tiles % columns == 0]
                _, columns = min((abs(columns**2 / tiles - width / height), columns) for columns in fitting)
                cells += tiled(picture, tiles // columns, columns, side)
            cells.append(Cells((picture,), side, side))
        return cells

    def video_options(self, processor: Any, view: View) -> dict[str, Any]:
        # The checkpoint's video settings give 384 px frames, which the model cannot take, and another mean.
        images = processor.image_processor
        return {"size": {"height": TILE, "width": TILE}, "image_mean": images.image_mean, "image_std": images.image_std}
