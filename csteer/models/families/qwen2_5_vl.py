import math
from collections.abc import Sequence
from typing import Any

from csteer.models.families.family import Cells
from csteer.models.families.qwen3_vl import Qwen3VL
from csteer.pictures.view import Size, View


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
