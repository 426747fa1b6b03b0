"""A vector set on disk: its Weights, its provenance and, once evaluated, its verdict."""

import json
import shlex
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import safetensors.numpy

from csteer.datasets import NAMES, dataset_named
from csteer.errors import UserError
from csteer.files import read_json, read_jsonl, write_atomically, write_json
from csteer.items.item import Kind, Modality
from csteer.models.settings import ModelSettings
from csteer.pictures.identity import group_id
from csteer.plan import Plan, Site
from csteer.verdict.record import Coverage, Verdict, coverage_of_predictions
from csteer.weights import Vectors, Weights


@dataclass(frozen=True)
class Fitted:
    sites: list[Site]
    layers: list[int]
    steps: int
    pairs_seen: int
    held_back_loss: list[float]  # after each round


@dataclass(frozen=True, kw_only=True)
class Provenance:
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
    position: int | None = None
    fitted: Fitted | None = None
    hardware: str
    code: str
    libraries: dict[str, str]
    sample_ids: list[str]

    def __post_init__(self) -> None:
        # Release 0.1.0 stored the names.
        self.sample_ids[:] = [
            group_id(name.removeprefix("group:")) if name.startswith("group:") else name for name in self.sample_ids
        ]

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return msgspec.convert(stored, cls)


FORMAT = 2  # format 1 had no gains


@dataclass(frozen=True, eq=False)
class VectorSet:
    vectors: Vectors
    provenance: Provenance
    verdict: Verdict | None = None
    source: str = "VECTORS"  # how the user named it, for messages
    gains: Vectors | None = field(default=None, kw_only=True)
    predicted: Coverage = field(default_factory=dict, kw_only=True)  # stands in for a verdict that lacks `covers`

    @property
    def weights(self) -> Weights:
        return Weights(self.vectors, self.gains)

    @property
    def needs_regions(self) -> bool:
        return self.gains is not None

    def save(self, folder: Path) -> None:
        write_atomically(folder / "vectors.safetensors", safetensors.numpy.save(self.weights.arrays))
        write_json(folder / "vectors.json", {"format": FORMAT, **self.provenance.to_json()})

    @classmethod
    def open(cls, folder: Path, verdict: Path | None = None, source: str | None = None) -> "VectorSet":
        source = source or str(folder)
        try:
            provenance = read_json(folder / "vectors.json")
            if (found := provenance.get("format")) not in range(1, FORMAT + 1):
                raise UserError(f"{source} has format {found}, and this csteer reads 1 to {FORMAT}; upgrade csteer")
            weights = Weights(**safetensors.numpy.load((folder / "vectors.safetensors").read_bytes()))
            tested = Verdict.from_json(read_json(verdict)) if verdict and verdict.exists() else None
            if tested and tested.vectors != weights.digest:
                raise ValueError("its verdict is that of other vectors")
            predicted = {}
            if tested and not tested.covers and (lines := folder / "predictions.jsonl").exists():
                predicted = coverage_of_predictions(read_jsonl(lines))
            made = Provenance.from_json(provenance)
            return cls(weights.vectors, made, tested, source, gains=weights.gains, predicted=predicted)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
            raise UserError(f"{source} is not a whole vector set ({error}); build or export it again") from error

    @property
    def plans(self) -> dict[Kind, Plan]:
        return self.verdict.plans if self.verdict else {}

    @property
    def covers(self) -> Coverage:
        """What is steered for users. Where nothing says what a Plan was tested on, that is questions with markers."""
        known = (self.verdict and self.verdict.covers) or self.predicted
        return {kind: known.get(kind, ["markers"]) for kind in self.plans}

    @property
    def seen(self) -> set[str]:
        """Content ids of all that it was fitted or tuned on, which no test may include."""
        return {*self.provenance.sample_ids, *(self.verdict.tuned_on if self.verdict else ())}

    def plan_for(self, kind: Kind) -> Plan:
        if kind in self.plans:
            return self.plans[kind]
        asked, name = "choice" if kind == "choices" else "open", self.verdict.dataset if self.verdict else ""
        lacking, tune = (
            f"{self.source} has no Plan for {asked} questions.",
            f"csteer evaluate {shlex.quote(self.source)} --tune",
        )
        if name in NAMES and (questions := getattr(dataset_named(name), f"{asked}_questions")):
            raise UserError(
                f"{lacking} This registers a version that has one: "
                f"{tune} --set evaluate.dataset={name} --set evaluate.questions={questions}"
            )
        raise UserError(f"{lacking} Name a dataset of them under `evaluate` in params.yaml, and then run: {tune}")

    def model(self, **changes: Any) -> ModelSettings:
        """The model that these vectors were made for. A local one is known by its files' hash, wherever it lies."""
        made_for = self.provenance.model
        model = replace(made_for, **changes)
        if model.revision != made_for.revision or (model.id != made_for.id and not made_for.is_local):
            raise UserError(
                f"{self.source} was made for {made_for.id} at {made_for.revision} and fits no other model, "
                f"such as {model.id}; use that model, or build vectors for this one"
            )
        return model

    def check_modality(self, modality: Modality) -> None:
        if modality != (built_on := self.provenance.modality):
            raise UserError(
                f"{self.source} was built on {built_on}s; for {modality}s, build vectors from a {modality} sample"
            )
