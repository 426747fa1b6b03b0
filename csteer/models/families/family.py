"""What differs between model families. A new one subclasses Family and joins the table in __init__.py."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image

from csteer.errors import UserError
from csteer.items.regions import Size
from csteer.models.query import ChoiceStyle
from csteer.pictures.view import Fractions, View

NO_ADAPTER = "the rival `lora` needs the fast engine, which this model lacks; take it out of evaluate.rivals"
NO_LAYOUT = (
    "the design `pointed` needs to know which visual token shows which part of a picture, and csteer does not know "
    "that for this model; set vectorize.design to fitted"
)


@dataclass(frozen=True)
class Cells:
    """Visual tokens that follow each other row by row, and what they show."""

    pictures: tuple[int, ...]  # more than one where a video's frames are merged
    rows: int
    columns: int
    bounds: Fractions = (0, 0, 1, 1)


def tiled(picture: int, rows: int, columns: int, side: int) -> list[Cells]:
    """A picture cut into tiles of `side` by `side` tokens, row by row."""
    return [
        Cells((picture,), side, side, (column / columns, row / rows, (column + 1) / columns, (row + 1) / rows))
        for row in range(rows)
        for column in range(columns)
    ]


class Family(ABC):
    choices: ChoiceStyle = "letter"
    has_fast_engine = True
    least_tokens = 1  # of one picture or frame
    has_video_format = True
    knows_layout = False  # whether it has `token_grid` and `token_cells`, which pointing and attention maps need
    picture_tags = "", ""  # around a picture's tokens, and so around region tokens

    def __init__(self, max_pixels: int | None) -> None:
        self.max_pixels = max_pixels

    @abstractmethod
    def seen_size(self, size: Size, is_frame: bool) -> Size:
        """About the size at which the model sees a picture."""

    @abstractmethod
    def image_options(self, processor: Any, are_frames: bool) -> dict[str, Any]:
        """The processor's `images_kwargs`."""

    def pictures(self, view: View) -> list[Image]:
        """What the processor is given."""
        return list(view.pictures)

    def token_grid(self, processor: Any, tokens: int, size: Size) -> tuple[int, int]:
        """Rows and columns of the last visual tokens, which cover the whole of a picture that made `tokens`."""
        raise NotImplementedError

    def token_cells(
        self, processor: Any, sizes: Sequence[Size], as_video: bool, tokens: Sequence[int], runs: Sequence[int]
    ) -> list[Cells]:
        """The layout of a prompt's visual tokens. `runs` has the length of each unbroken run of them."""
        raise UserError(NO_LAYOUT)

    def connector(self, model: Any) -> Any:
        """The module that makes a visual token of a square of the tower's patches, given row by row, if it is known."""
        return None

    def patches_a_side(self, model: Any) -> int:
        """Of that square."""
        return 1

    def video_options(self, processor: Any, view: View) -> dict[str, Any]:
        """The processor's `videos_kwargs`, beyond the frames' times."""
        return {}

    def positions(self, model: Any, inputs: Any) -> Any:
        """Position ids for the processor's output."""
        return inputs["input_ids"].new_ones(inputs["input_ids"].shape).cumsum(-1) - 1
