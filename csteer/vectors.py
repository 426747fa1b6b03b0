"""A vector set on disk: float32 `[layers, hidden]`, its provenance and, once evaluated, its verdict."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from csteer.datasets import NAMES, dataset_named
from csteer.errors import UserError
from csteer.files import digest, read_json, read_jsonl, write_atomically, write_json
from csteer.items.item import Kind, Modality
from csteer.models.settings import ModelSettings
from csteer.plan import Plan
from csteer.provenance import Provenance
from csteer.verdict.coverage import Coverage, coverage_of_predictions
from csteer.verdict.record import Verdict

FORMAT = 1
Vectors = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class VectorSet:
    vectors: Vectors
    provenance: Provenance
    verdict: Verdict | None = None
    source: str = "VECTORS"  # how the user named it, for messages
    predicted: Coverage = field(default_factory=dict, kw_only=True)  # stands in for a verdict that lacks `covers`

    def save(self, folder: Path) -> None:
        write_atomically(folder / "vectors.safetensors", safetensors.numpy.save({"vectors": self.vectors}))
        write_json(folder / "vectors.json", {"format": FORMAT, **self.provenance.to_json()})

    @classmethod
    def open(cls, folder: Path, verdict: Path | None = None, source: str | None = None) -> "VectorSet":
        source = source or str(folder)
        try:
            provenance = read_json(folder / "vectors.json")
            if (found := provenance.get("format")) != FORMAT:
                raise UserError(f"{source} has format {found}, and this csteer reads format {FORMAT}; upgrade csteer")
            vectors = safetensors.numpy.load((folder / "vectors.safetensors").read_bytes())["vectors"]
            tested = Verdict.from_json(read_json(verdict)) if verdict and verdict.exists() else None
            if tested and tested.vectors != digest(vectors):
                raise ValueError("its verdict is that of other vectors")
            predicted = {}
            if tested and not tested.covers and (lines := folder / "predictions.jsonl").exists():
                predicted = coverage_of_predictions(read_jsonl(lines))
            return cls(vectors, Provenance.from_json(provenance), tested, source, predicted=predicted)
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


def random_like(vectors: Vectors, seed: int) -> Vectors:
    """Seeded directions with the same norm at each layer."""
    noise = np.random.default_rng([seed, 1]).standard_normal(vectors.shape)
    scale = np.linalg.norm(vectors, axis=1, keepdims=True) / np.linalg.norm(noise, axis=1, keepdims=True)
    return (noise * scale).astype(np.float32)
