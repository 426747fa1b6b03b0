"""Reads params.yaml and `--set` overrides into a Config."""

import json
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from csteer.errors import UserError
from csteer.items.limits import check_characters
from csteer.judge import JudgeSettings
from csteer.tasks.config import Config

# `--set` takes these as typed, where YAML would cut them at " #" or read them as numbers.
_TEXT_KEYS = {"name", "id", "revision", "path", "reminder", "base_url"}


def read_params(path: Path) -> dict[str, Any]:
    try:
        params = _parse(path.read_text(encoding="utf-8-sig"), path.name)
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist; go to a workspace, or make one with `csteer init DIR`") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path.name} is not UTF-8 text; save it as UTF-8") from error
    if not isinstance(params, dict):
        raise UserError(f"{path.name} must hold `key: value` lines; `csteer init DIR` writes an example")
    return params


def write_params(path: Path, params: dict[str, Any]) -> None:
    YAML().dump(params, path)


def with_overrides(params: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    params = dict(params)
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            raise UserError("an override has the form key=value, such as filter.max_score=0.5")
        *sections, last = key.split(".")
        place = params
        for section in sections:
            given = place.get(section)
            place[section] = dict(given) if isinstance(given, dict) else {}  # a YAML alias may share the original
            place = place[section]
        as_typed = last in _TEXT_KEYS and text not in ("", "null") and text[0] not in "'\""
        place[last] = text if as_typed else _parse(text, f"the override of {key}")
    return params


def make_config(params: dict[str, Any], origin: str = "params.yaml") -> Config:
    try:
        return Config.model_validate(params)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            key, message = _explain(problem)
            problems.setdefault(key, []).append(message)
        if problems.get("rewrite") == problems.get("judge"):
            problems.pop("rewrite", None)
        lines = [f"{origin}: {key} {', or '.join(messages)}" for key, messages in problems.items()]
        raise UserError("\n".join(lines)) from None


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
    names = [str(part) for part in problem["loc"][:2]]
    if problem["type"] == "string_pattern_mismatch":
        return ".".join(names), "should hold only letters, digits, '.', '_' and '-'"
    if problem["type"] == "int_type" and isinstance(problem["input"], str):
        return ".".join(names), "should be a whole number, without quotes or separators"
    if problem["type"] not in ("extra_forbidden", "unexpected_keyword_argument", "invalid_key"):
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")
        return ".".join(names), message if message.startswith("should") else f"is wrong: {message}"
    known = _keys_of(names[:-1])
    close = get_close_matches(names[-1], known, n=1)
    hint = f'did you mean "{close[0]}"?' if close else f"the keys are {', '.join(known)}"
    return ".".join(names), f"is unknown; {hint}"


def _keys_of(section: list[str]) -> list[str]:
    holder: Any = (getattr(Config(), section[0]) or JudgeSettings()) if section else Config()
    return [field.name for field in fields(holder)] if is_dataclass(holder) else list(type(holder).model_fields)
