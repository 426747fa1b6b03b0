"""The numbers of a vector set: named tensors, and the config that says how to read them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from csteer.files import digest

Array = NDArray[np.float32]
RegionSource = Literal["none", "pooled", "close-up"]


@dataclass(frozen=True)
class EditConfig:
    slots: tuple[str, ...] = ()  # what each slot of `gains` does; see models/pointing.py
    region_tokens: RegionSource = "none"
    region_side: int = 0  # a region has this many tokens, squared


@dataclass(frozen=True, eq=False)
class Weights:
    """`vectors` is [layers, hidden]. Each other kind of edit in `csteer.models` names its own tensors."""

    tensors: Mapping[str, Array]
    config: EditConfig = EditConfig()

    @property
    def digest(self) -> str:
        return digest(dict(self.tensors) if len(self.tensors) > 1 else self.tensors["vectors"])

    @property
    def needs_regions(self) -> bool:
        return bool(self.config.slots) or self.config.region_tokens != "none"

    def randomized(self, seed: int) -> "Weights":
        return replace(self, tensors={name: random_like(array, seed) for name, array in self.tensors.items()})


def random_like(array: Array, seed: int) -> Array:
    """Seeded directions, with the same norm along the last axis."""
    noise = np.random.default_rng([seed, 1]).standard_normal(array.shape)
    scale = np.linalg.norm(array, axis=-1, keepdims=True) / np.linalg.norm(noise, axis=-1, keepdims=True)
    return (noise * scale).astype(np.float32)
