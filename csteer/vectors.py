"""A vector set on disk: its Weights, its provenance and, once evaluated, its verdict."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import safetensors.numpy

from csteer.errors import UserError
from csteer.files import read_json, read_jsonl, write_atomically, write_json
from csteer.items.item import Kind, Modality
from csteer.models.settings import ModelSettings
from csteer.pictures.identity import group_id
from csteer.plan import Plan, Site
from csteer.verdict.record import FEW_CHOICES, Citing, Coverage, Verdict, form_of
from csteer.weights import EditConfig, Weights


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

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return msgspec.convert(stored, cls)


FORMAT = 3


@dataclass(frozen=True, eq=False)
class VectorSet:
    weights: Weights
    provenance: Provenance
    verdict: Verdict | None = None
    source: str = "VECTORS"  # how the user named it, for messages

    def save(self, folder: Path) -> None:
        write_atomically(folder / "vectors.safetensors", safetensors.numpy.save(dict(self.weights.tensors)))
        edits = asdict(self.weights.config)
        write_json(folder / "vectors.json", {"format": FORMAT, "edits": edits, **self.provenance.to_json()})

    @classmethod
    def open(cls, folder: Path, verdict: Path | None = None, source: str | None = None) -> "VectorSet":
        source = source or str(folder)
        try:
            stored = read_json(folder / "vectors.json")
            if (found := stored.get("format")) not in range(1, FORMAT + 1):
                raise UserError(f"{source} has format {found}, and this csteer reads 1 to {FORMAT}; upgrade csteer")
            tested = Verdict.from_json(read_json(verdict)) if verdict and verdict.exists() else None
            if found < FORMAT:
                stored, tested = _migrated(stored, tested, folder)
            tensors = safetensors.numpy.load((folder / "vectors.safetensors").read_bytes())
            weights = Weights(tensors, msgspec.convert(stored["edits"], EditConfig))
            if tested and tested.vectors != weights.digest:
                raise ValueError("its verdict is that of other vectors")
            return cls(weights, Provenance.from_json(stored), tested, source)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
            raise UserError(f"{source} is not a whole vector set ({error}); build or export it again") from error

    @property
    def needs_regions(self) -> bool:
        return self.weights.needs_regions

    @property
    def plans(self) -> dict[Kind, Plan]:
        return self.verdict.plans if self.verdict else {}

    @property
    def covers(self) -> Coverage:
        """The sorts of question that are steered for users."""
        return {kind: self.verdict.covers.get(kind, ["markers"]) for kind in self.plans} if self.verdict else {}

    def temperature(self, choices: int) -> float:
        """What the steered scores of so many choices are divided by."""
        if not self.verdict:
            return 1.0
        if choices > FEW_CHOICES and self.verdict.temperature_of_many:
            return self.verdict.temperature_of_many
        return self.verdict.temperature

    @property
    def seen(self) -> set[str]:
        """Content ids of all that it was fitted or tuned on, which no test may include."""
        return {*self.provenance.sample_ids, *(self.verdict.tuned_on if self.verdict else ())}

    def model(self, **changes: Any) -> ModelSettings:
        """The model that these vectors were made for. A local one is known by its files' hash, wherever it lies."""
        made_for = self.provenance.model
        model = replace(made_for, **changes)
        if model.revision != made_for.revision or (model.id != made_for.id and not made_for.is_local):
            raise UserError(
                f"{self.source} was made for {made_for.id} at {made_for.revision} and fits no other model, "
                f"such as {model.id} at {model.revision}; use that model, or build vectors for this one"
            )
        return model

    def check_modality(self, modality: Modality) -> None:
        if modality != (built_on := self.provenance.modality):
            raise UserError(
                f"{self.source} was built on {built_on}s; for {modality}s, build vectors from a {modality} sample"
            )


_TARGETS_OF_FORMAT_2 = ("own", "latest", "earlier", "others", "picture")  # whatever the design has today


def _migrated(stored: dict[str, Any], verdict: Verdict | None, folder: Path) -> tuple[dict[str, Any], Verdict | None]:
    """Formats 1 and 2 as this one. It happens in memory, and the stored files stay as they are."""
    # Format 1 holds the names of groups.
    ids = [
        group_id(name.removeprefix("group:")) if name.startswith("group:") else name for name in stored["sample_ids"]
    ]
    slots = []
    if stored["design"] == "pointed":
        slots = [f"{way} {target}" for way in ("bias", "blend") for target in _TARGETS_OF_FORMAT_2]
        slots += ["find token", "find region"]
    if verdict and not verdict.covers and (predictions := folder / "predictions.jsonl").exists():
        verdict = replace(verdict, covers=_covers_of(read_jsonl(predictions)))
    # These fits answer a request for a description with one word, and nothing tested them for that.
    if verdict and slots and "open" in verdict.plans and "general" not in verdict.guards:
        verdict = replace(verdict, covers=verdict.covers | {"open": []})
    return stored | {"sample_ids": ids, "edits": {"slots": slots}}, verdict


def _covers_of(predictions: list[dict[str, Any]]) -> Coverage:
    """Of a question's choices, a prediction keeps only the right one."""
    forms: dict[Kind, set[Citing]] = {}
    for line in (line for line in predictions if line["arm"] == "steered"):
        if "log_probs" in line:
            forms.setdefault("choices", set()).add(form_of(f"{line['question']}\n{line['truth']}"))
        else:
            forms.setdefault("open", set()).add(form_of(line["question"]))
    return {kind: sorted(own) for kind, own in forms.items()}
