"""The settings in params.yaml."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from csteer.designs import DESIGNS
from csteer.judge.settings import JudgeSettings, inheriting
from csteer.models.settings import ModelSettings
from csteer.pictures.overlay import MarkStyle
from csteer.plan import Mode
from csteer.registry.versions import NAME
from csteer.weights import RegionSource

Count = Annotated[int, Field(ge=1, strict=True)]
Layers = Annotated[list[Annotated[int, Field(strict=True)]], Field(min_length=1)]
AUTO_SAMPLE = 192  # pictures, or half of a smaller dataset
_SECTIONS = ("model", "marks", "sample", "rollout", "judge", "filter", "rewrite", "vectorize", "evaluate", "workers")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)


class Source(Section):
    dataset: str = "scenes"
    path: str | None = None
    size: Count | Literal["all", "auto"] = 48  # pictures in a sample, questions in an evaluation
    questions: str | list[str] | None = None

    @property
    def most(self) -> int | None:
        if self.size == "auto":
            return AUTO_SAMPLE
        return None if self.size == "all" else self.size

    @property
    def title(self) -> str:
        return f"{self.dataset} ({self.path})" if self.path else self.dataset


class Rollout(Section):
    count: Count = 8
    temperature: float = Field(default=1.0, ge=0)
    max_tokens: Count = 128


class Filter(Section):
    max_score: float = Field(default=0.6, ge=0, le=1)


class Vectorize(Section):
    design: Literal[*DESIGNS] = "rewrite"  # type: ignore[valid-type]
    size: Count | None = None  # use only the sample's first pictures
    position: Literal[-1, -2] = -1
    layers: Layers | Literal["auto"] = "auto"  # this and the rest are for `fitted` and `pointed`
    steps: Count | Literal["auto"] = "auto"
    learning_rate: float = Field(default=0.02, gt=0)
    region_tokens: RegionSource = "none"  # for `pointed`


class Guard(Source):
    name: str = Field(pattern=f"^{NAME}$", max_length=100)
    dataset: str
    size: Count | Literal["all"] = "all"
    margin: float = Field(default=0.05, gt=0, lt=1)  # the loss in score that must be ruled out


class Evaluate(Source):
    size: Count | Literal["all"] = 360
    mode: Mode = "decomposed"
    layers: Layers | Literal["auto", "all"] = "auto"
    strengths: list[float] = Field(default=[0.5, 1.0, 2.0], min_length=1)
    prune: bool = True
    max_tokens: Count = 128
    reminder: str | None = None
    paper_protocol: bool = False
    guards: list[Guard] = []
    rivals: list[Literal["crop", "lora", "classifier"]] = []
    encoder: str = "facebook/dinov2-small"  # for the rival `classifier`

    @field_validator("guards")
    @classmethod
    def _names_differ(cls, guards: list[Guard]) -> list[Guard]:
        if len({"general", *(guard.name for guard in guards)}) <= len(guards):
            raise ValueError("two guards have one name, or one is called `general`, like csteer's own; rename it")
        return guards

    @field_validator("strengths")
    @classmethod
    def _none_is_zero(cls, strengths: list[float]) -> list[float]:
        if 0 in strengths:
            raise ValueError(
                "a strength of 0 is the baseline; leave it out, and write decimals with a point, as in 0.5"
            )
        return strengths


class Workers(Section):
    ray: str | None = None  # the address of a running cluster
    cpus: Count = 1  # for each worker


class Config(Section):
    name: str = Field(default="demo", pattern=f"^{NAME}$", max_length=100)
    seed: int = Field(default=0, ge=0, strict=True)
    model: ModelSettings = ModelSettings()
    marks: MarkStyle = MarkStyle()
    sample: Source = Source()
    rollout: Rollout = Rollout()
    judge: JudgeSettings = JudgeSettings()
    filter: Filter = Filter()
    rewrite: JudgeSettings = JudgeSettings()
    vectorize: Vectorize = Vectorize()
    evaluate: Evaluate = Evaluate()
    api_baseline: JudgeSettings | None = None  # a hosted vision model for `csteer benchmark`
    workers: Workers = Workers()
    auto_promote: bool = True

    @model_validator(mode="before")
    @classmethod
    def _rewrite_follows_judge(cls, given: dict[str, Any]) -> dict[str, Any]:
        # A section left empty reads as None.
        given = {key: value for key, value in given.items() if value is not None or key not in _SECTIONS}
        judge, rewrite = given.get("judge", {}), given.get("rewrite", {})
        if isinstance(judge, dict) and isinstance(rewrite, dict):
            return given | {"rewrite": inheriting(judge, rewrite)}
        return given
