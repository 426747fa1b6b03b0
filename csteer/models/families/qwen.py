"""Qwen3-VL and its relatives."""

import math
from collections.abc import Sequence
from typing import Any

from csteer.items.regions import Size
from csteer.models.families.family import Cells, Family
from csteer.pictures.view import View

IMAGE_PIXELS, FRAME_PIXELS = 1024 * 1024, 640 * 480  # one token covers 32 x 32 pixels


class Qwen3VL(Family):
    knows_layout = True
    picture_tags = "<|vision_start|>", "<|vision_end|>"

    def _most_pixels(self, is_frame: bool) -> int:
        return self.max_pixels or (FRAME_PIXELS if is_frame else IMAGE_PIXELS)

    def seen_size(self, size: Size, is_frame: bool) -> Size:
        scale = min(1.0, math.sqrt(self._most_pixels(is_frame) / math.prod(size)))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def image_options(self, processor: Any, are_frames: bool) -> dict[str, Any]:
        most = self._most_pixels(are_frames)
        return {
            "size": {"shortest_edge": min(most, processor.image_processor.size["shortest_edge"]), "longest_edge": most}
        }

    def token_grid(self, processor: Any, tokens: int, size: Size) -> tuple[int, int]:
        grids = [(rows, tokens // rows) for rows in range(1, tokens + 1) if tokens % rows == 0]
        return min(grids, key=lambda grid: abs(math.log(grid[1] / grid[0] * size[1] / size[0])))

    def token_cells(
        self, processor: Any, sizes: Sequence[Size], as_video: bool, tokens: Sequence[int], runs: Sequence[int]
    ) -> list[Cells]:
        merged = processor.video_processor.temporal_patch_size if as_video else 1
        pictures = [tuple(range(len(sizes))[start : start + merged]) for start in range(0, len(sizes), merged)]
        return [
            Cells(shown, *self.token_grid(processor, run, sizes[shown[0]]))
            for shown, run in zip(pictures, runs, strict=False)
        ]

    def video_options(self, processor: Any, view: View) -> dict[str, Any]:
        frames = 2 * math.ceil(len(view.pictures) / 2)  # the bound is on the whole clip, padded to pairs
        size = {"shortest_edge": 64 * 64, "longest_edge": frames * self._most_pixels(True)}
        return {"size": size, "cap_pixels_per_frame": False}

    def positions(self, model: Any, inputs: Any) -> Any:
        return model.model.get_rope_index(**inputs)[0]  # [3, 1, tokens]


class Qwen35(Qwen3VL):
    """It is shown pictures as Qwen3-VL is, but most of its layers are recurrent."""

    has_fast_engine = knows_layout = False


class Qwen25VL(Qwen3VL):
    """One token covers 28 x 28 pixels, and a video's times are in its positions, not in its text."""

    def token_cells(
        self, processor: Any, sizes: Sequence[Size], as_video: bool, tokens: Sequence[int], runs: Sequence[int]
    ) -> list[Cells]:
        if as_video:  # nothing stands between its frames
            steps = math.ceil(len(sizes) / processor.video_processor.temporal_patch_size)
            runs = [sum(runs) // steps] * steps
        return super().token_cells(processor, sizes, as_video, tokens, runs)

    def video_options(self, processor: Any, view: View) -> dict[str, Any]:
        size = {"shortest_edge": 56 * 56, "longest_edge": self._most_pixels(True)}  # of each frame
        return {"size": size, "cap_pixels_per_frame": False}
