"""How a vector set was made: `vectors.json`. A new field needs a default, so that stored sets still open."""

# ruff: noqa: RUF009 (`optional` makes a field)

from dataclasses import dataclass
from typing import Any

from csteer.items.item import Modality
from csteer.models.settings import ModelSettings
from csteer.plan import Site
from csteer.typed_json import JsonRecord, optional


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
