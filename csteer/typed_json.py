"""Dataclasses to and from JSON. Vector sets are read where pydantic is not installed."""

from collections.abc import Callable
from dataclasses import field, fields, is_dataclass
from types import UnionType
from typing import Any, Self, get_args, get_origin


class JsonRecord:
    def to_json(self) -> dict[str, Any]:
        return dict(_plain(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Keys that are no field are ignored, and missing ones take their defaults."""
        return _typed(cls, stored)


def optional(empty: Callable[[], Any] = lambda: None) -> Any:
    """A field that the JSON leaves out while it is empty."""
    return field(default_factory=empty, metadata={"empty": empty()})


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        held = [(f, getattr(value, f.name)) for f in fields(value)]
        return {f.name: _plain(part) for f, part in held if "empty" not in f.metadata or part != f.metadata["empty"]}
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, list | tuple) else value


def _typed(hint: Any, value: Any) -> Any:
    origin, parts = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if origin is UnionType:  # always `X | None`
        return _typed(parts[0], value)
    if origin is dict:
        return {key: _typed(parts[1], part) for key, part in value.items()}
    if origin in (list, tuple):
        return origin(_typed(parts[0], part) for part in value)
    if isinstance(hint, type) and is_dataclass(hint):
        return hint(**{f.name: _typed(f.type, value[f.name]) for f in fields(hint) if f.name in value})
    return value
