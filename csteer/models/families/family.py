"""What differs between model families. A new one subclasses Family and joins the table in families.py."""

from abc import ABC, abstractmethod
from typing import Any

from csteer.models.query import ChoiceStyle
from csteer.pictures.view import Size, View


class Family(ABC):
    choices: ChoiceStyle = "letter"
    before_answer = ""  # what the chat format puts between the prompt and the answer
    has_video_format = True

    def __init__(self, max_pixels: int | None) -> None:
        self.max_pixels = max_pixels

    @abstractmethod
    def seen_size(self, size: Size, is_frame: bool) -> Size:
        """About the size at which the model sees a picture."""

    @abstractmethod
    def image_options(self, processor: Any, are_frames: bool) -> dict[str, Any]:
        """The processor's `images_kwargs`."""

    @abstractmethod
    def token_grid(self, processor: Any, tokens: int, size: Size) -> tuple[int, int]:
        """Rows and columns of the last visual tokens, which cover the whole of a picture that made `tokens`."""

    def video_options(self, processor: Any, view: View) -> dict[str, Any]:
        """The processor's `videos_kwargs`, beyond the frames' times."""
        return {}

    def positions(self, model: Any, inputs: Any) -> Any:
        """Position ids for the processor's output."""
        return inputs["input_ids"].new_ones(inputs["input_ids"].shape).cumsum(-1) - 1
