"""How a vector set was made: `vectors.json`. A new field needs a default, so that stored sets still open."""

# ruff: noqa: RUF009 (`optional` makes a field)

from dataclasses import dataclass
from typing import Any

from csteer.files import digest
from csteer.items.item import Modality
from csteer.models.settings import ModelSettings
from csteer.plan import Site
from csteer.typed_json import JsonRecord, optional


def group_id(group: str) -> str:
    """A group may name a patient or a customer, and vector sets are passed around."""
    return f"group#{digest(group)}"


@dataclass(frozen=True)
class Fitted:
    sites: list[Site]
    layers: list[int]
    steps: int
    pairs_seen: int
    held_back_loss: list[float]  # after each round


@dataclass(frozen=True, kw_only=True)
class Provenance(JsonRecord):
    design: str
    model: ModelSettings
    marks: dict[str, Any]  # a MarkStyle's fields
    query_prompts: dict[str, str]
    modality: Modality
    data_size: int
    pairs: int
    judge: str
    rewriter: str
    prompt_hashes: dict[str, str]
    seed: int
    position: int | None = optional()
    fitted: Fitted | None = optional()
    hardware: str
    code: str
    libraries: dict[str, str]
    sample_ids: list[str]

    def __post_init__(self) -> None:
        # Release 0.1.0 stored the names.
        self.sample_ids[:] = [
            group_id(name.removeprefix("group:")) if name.startswith("group:") else name for name in self.sample_ids
        ]
