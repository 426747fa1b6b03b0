import math
import re
from collections.abc import Sequence
from typing import Any

from csteer.items.regions import Size
from csteer.models.families.family import Cells, Family, tiled

TILE = 512


class SmolVLM(Family):
    """The first SmolVLM. It sees one square tile unless `max_pixels` allows more."""

    choices = "text"  # these models answer lettered choices at chance
    least_tokens = 64
    has_video_format = False
    knows_layout = True
    picture_tags = "<fake_token_around_image><global-img>", "<fake_token_around_image>"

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

    def token_cells(
        self, processor: Any, sizes: Sequence[Size], as_video: bool, tokens: Sequence[int], runs: Sequence[int]
    ) -> list[Cells]:
        # Each picture is its tiles, if it has any, and then the whole of it. The last tile's tag says how many.
        side, cells = math.isqrt(processor.image_seq_len), []
        for picture, text in enumerate(processor.tokenizer.decode(tokens).split("<global-img>")[:-1]):
            if tags := re.findall(r"<row_(\d+)_col_(\d+)>", text):
                cells += tiled(picture, int(tags[-1][0]), int(tags[-1][1]), side)
            cells.append(Cells((picture,), side, side))
        return cells

    def connector(self, model: Any) -> Any:
        return model.model.connector.modality_projection

    def patches_a_side(self, model: Any) -> int:
        return int(model.config.scale_factor)


class SmolVLM2(SmolVLM):
    has_video_format = True
