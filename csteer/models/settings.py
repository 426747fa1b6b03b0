from dataclasses import dataclass
from typing import Literal

from csteer.models.query import ChoiceStyle

LOCAL = "local-"  # starts the revision of a folder, which is a hash of its files
SPREAD = "spread"  # the device that stands for all of a machine's GPUs


@dataclass(frozen=True)
class ModelSettings:
    id: str = "HuggingFaceTB/SmolVLM-256M-Instruct"  # a hub name or a local folder
    revision: str | None = None
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    max_pixels: int | None = None  # per picture or frame; None is the family's default
    frames: int = 16
    choices: ChoiceStyle | None = None  # None is the family's default

    def __post_init__(self) -> None:
        if self.frames < 1:
            raise ValueError("frames must be at least 1")
        if self.max_pixels is not None and self.max_pixels < 64 * 64:
            raise ValueError("max_pixels counts width times height and must be at least 4096")

    @property
    def is_local(self) -> bool:
        return (self.revision or "").startswith(LOCAL)
