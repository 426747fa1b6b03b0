"""The settings, and how they are read from params.yaml and `--set` overrides."""

import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from ruamel.yaml import YAML, YAMLError

from csteer.designs import DESIGNS
from csteer.errors import UserError, key_hint, without_passwords
from csteer.files import write_atomically
from csteer.items.limits import check_characters
from csteer.judge.settings import JudgeSettings, inheriting, server_of
from csteer.models.settings import ModelSettings
from csteer.pictures.overlay import MarkStyle
from csteer.plan import Mode
from csteer.registry.versions import NAME
from csteer.weights import RegionSource

Count = Annotated[int, Field(ge=1, strict=True)]
Layers = Annotated[list[Annotated[int, Field(strict=True)]], Field(min_length=1)]
AUTO_SAMPLE = 192  # pictures, or half of a smaller dataset
_SECTIONS = ("model", "marks", "sample", "rollout", "judge", "filter", "rewrite", "vectorize", "evaluate", "workers")
# `--set` takes these as typed, where YAML would cut them at " #" or read them as numbers.
_TEXT_KEYS = {"name", "id", "revision", "path", "reminder", "base_url"}
_ODD_SPACE = re.compile(r"(?:^|:)[ ]*[\u00a0\u2000-\u200b\u202f\u3000]", re.MULTILINE)  # where YAML needs a space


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


class RolloutSettings(Section):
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
    rollout: RolloutSettings = RolloutSettings()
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


def read_params(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist; go to a workspace, or make one with `csteer init DIR`") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}); name a workspace's params.yaml") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path.name} is not UTF-8 text; save it as UTF-8") from error
    if odd := _ODD_SPACE.search(text):
        line = text.count("\n", 0, odd.end()) + 1
        raise UserError(f"{path.name}, line {line} has a no-break or wide space, as pasted text may; type a plain one")
    if not isinstance(params := _parse(text, path.name), dict):
        raise UserError(f"{path.name} must hold `key: value` lines; `csteer init DIR` writes an example")
    return params


def write_params(path: Path, params: dict[str, Any]) -> None:
    YAML().dump(params, text := io.BytesIO())
    write_atomically(path, text.getvalue())


def with_overrides(params: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    stored, params, keys = params, dict(params), set()
    for override in overrides:
        key, equals, text = (part.strip() for part in _unquoted(override.strip()).partition("="))
        if not equals or not key:
            raise UserError("an override has the form key=value, such as filter.max_score=0.5")
        keys.add(key)
        *sections, last = key.split(".")
        place = params
        for section in sections:
            given = place.get(section)
            place[section] = dict(given) if isinstance(given, dict) else {}  # a YAML alias may share the original
            place = place[section]
        as_typed = last in _TEXT_KEYS and text not in ("", "null") and text[0] not in "'\""
        place[last] = text if as_typed else _parse(text, f"the override of {key}")
    for name in ("judge", "rewrite", "api_baseline"):  # a key stays with the server that it was named for
        is_moved = _server_of(params, name) != _server_of(stored, name) and not keys & {name, f"{name}.api_key_env"}
        if is_moved and isinstance(params.get(name), dict) and "api_key_env" in params[name]:
            params[name] = params[name] | {"api_key_env": None}
    return params


def _server_of(params: dict[str, Any], name: str) -> list[str]:
    judge, own = (each if isinstance(each, dict) else {} for each in (params.get("judge"), params.get(name)))
    return server_of(inheriting(judge, own) if name == "rewrite" else own)


def _unquoted(override: str) -> str:
    """In Prefect's form no shell takes off the quotes that were pasted with it."""
    return override[1:-1] if override[:1] in ("'", '"') and override[0] == override[-1] else override


def make_config(params: dict[str, Any], origin: str = "params.yaml") -> Config:
    try:
        config = Config.model_validate(params)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            key, message = _explain(problem)
            problems.setdefault(key, []).append(message)
        if problems.get("rewrite") == problems.get("judge"):
            problems.pop("rewrite", None)
        lines = [f"{origin}: {key} {', or '.join(messages)}" for key, messages in problems.items()]
        raise UserError("\n".join(lines)) from None
    for name, section in config.model_dump(mode="json").items():
        if without_passwords(text := json.dumps(section)) != text:
            raise UserError(f"{origin}: a URL in {name} holds a login or a key, and settings are logged; take it out")
    return config


def _parse(text: str, origin: str) -> Any:
    try:
        value = YAML(typ="safe", pure=True).load(text)
        check_characters(json.dumps(value, ensure_ascii=False, default=str, skipkeys=True))
        return value
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply; no setting needs more than three levels") from None
    except ValueError as error:  # a date that does not exist, or an alias inside itself
        raise UserError(f"{origin} is not valid YAML: {error}; put text in quotes") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        where = f", line {mark.line + 1}" if mark else ""
        raise UserError(
            f"{origin}{where} is not valid YAML: {cause}; indent with spaces and give each key once"
        ) from None


def _explain(problem: Any) -> tuple[str, str]:
    """The key, and what is wrong with it. It never quotes the value, which may be a secret."""
    key, keys = _locate(problem["loc"])
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument", "invalid_key"):
        return key, f"is unknown; {key_hint(problem['loc'][-1], keys)}"
    if problem["type"] == "string_pattern_mismatch":
        return key, "should hold only letters, digits, '.', '_' and '-'"
    if problem["type"] == "int_type" and isinstance(problem["input"], str):
        return key, "should be a whole number, without quotes or separators"
    if problem["type"] == "missing":
        return key, "is missing; add it"
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")
    return key, message if message.startswith("should") else f"is wrong: {message}"


def _locate(place: Sequence[Any]) -> tuple[str, list[str]]:
    """Pydantic's path as a key, such as evaluate.guards.0.margin, and the keys that its section has."""
    schema = Config.model_json_schema()
    path, keys, here = [], {}, schema
    for name in place:
        here = here.get("anyOf", [here])[0]  # a section that may be null comes first
        if "$ref" in here:
            here = schema["$defs"][here["$ref"].rpartition("/")[2]]
        if "properties" in here:
            keys = here["properties"]
            here = keys.get(name, {})
        elif "$ref" in here.get("items", ()):
            here = here["items"]
        else:  # the rest names the types that a value might have had
            break
        path.append(str(name))
    return ".".join(path), list(keys)
