"""Store and find vector sets. `VECTORS` is `models:/NAME/VERSION`, `models:/NAME@ALIAS` or a folder."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from csteer.items.item import Kind
from csteer.registry.versions import open_vectors

if TYPE_CHECKING:
    from csteer.hooks.steerer import Steerer
    from csteer.steered import SteeredModel

__all__ = ["load", "steer"]


def load(
    vectors: str | Path, model: str | Path | None = None, device: str | None = None, dtype: str | None = None
) -> "SteeredModel":
    """The vectors' own model, ready to `ask`. `model` says where its folder is now, if it was a local one."""
    from csteer.steered import SteeredModel

    changes = {"id": model, "device": device, "dtype": dtype}
    return SteeredModel.of(open_vectors(vectors), **{name: str(value) for name, value in changes.items() if value})


def steer(model: Any, processor: Any, vectors: str | Path, kind: Kind = "open") -> AbstractContextManager["Steerer"]:
    """Within the `with`, the transformers `model` follows the version's Plan for this kind of question."""
    from csteer.hooks.calls import steering_hooks

    return steering_hooks(model, processor, open_vectors(vectors), kind)
