"""The numbers of a vector set."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from csteer.files import digest

Vectors = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Weights:
    """All the numbers of a vector set, in float32."""

    vectors: Vectors  # [layers, hidden]
    gains: Vectors | None = None  # [layers, slots, heads]; only `pointed` has them

    @property
    def arrays(self) -> dict[str, Vectors]:
        return {name: array for name, array in vars(self).items() if array is not None}

    @property
    def digest(self) -> str:
        return digest(self.vectors if self.gains is None else self)

    def randomized(self, seed: int) -> "Weights":
        return Weights(**{name: random_like(array, seed) for name, array in self.arrays.items()})


def random_like(vectors: Vectors, seed: int) -> Vectors:
    """Seeded directions with the same norm at each layer, and for gains in each slot."""
    noise = np.random.default_rng([seed, 1]).standard_normal(vectors.shape)
    scale = np.linalg.norm(vectors, axis=-1, keepdims=True) / np.linalg.norm(noise, axis=-1, keepdims=True)
    return (noise * scale).astype(np.float32)
