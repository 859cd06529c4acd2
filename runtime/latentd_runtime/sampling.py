"""The randomness of sampling, drawn from the seed and each sample's index, and the prior."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentd.rows import Array
from latentd_runtime.manifest import Component

NO_LABEL = -1


class Draws(NamedTuple):
    choice: Array  # uniform, to pick a component
    latent: Array  # standard normal
    noise: Array  # standard normal, for the decoder


def draw(seed: int, offset: int, count: int, latent_size: int, noise_size: int) -> Draws:
    """Each sample takes the same number of draws, so the generator can jump to any of them."""
    pairs = (latent_size + noise_size + 1) // 2
    width = 1 + 2 * pairs
    bits = np.random.PCG64(seed)
    bits.advance(offset * width)
    uniform = np.random.Generator(bits).random((count, width))
    # Box-Muller, because NumPy's own normals take a varying number of draws.
    radius = np.sqrt(-2 * np.log((1 - uniform[:, 1 : 1 + pairs]).astype(np.float32)))
    angle = (2 * np.pi * uniform[:, 1 + pairs :]).astype(np.float32)
    normal = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return Draws(uniform[:, 0], normal[:, :latent_size], normal[:, latent_size : latent_size + noise_size])


class Mixture:
    def __init__(self, components: Sequence[Component], latent_size: int) -> None:
        self.labels = np.array([component.label for component in components], np.int64)
        self._weights = np.array([component.weight for component in components])
        self._means = np.array([component.mean for component in components], np.float32)
        self._factors = np.zeros((len(components), latent_size, latent_size), np.float32)
        rows, columns = np.tril_indices(latent_size)
        self._factors[:, rows, columns] = [component.factor for component in components]

    def choose(self, choice: Array, labels: Array) -> Array:
        """A component for each sample, from those of its label where it has one."""
        chosen = np.empty(len(choice), np.intp)
        for label in set(labels.tolist()):
            allowed = np.flatnonzero((self.labels == label) | (label == NO_LABEL))
            bounds = np.cumsum(self._weights[allowed])
            rows = labels == label
            chosen[rows] = allowed[np.searchsorted(bounds, choice[rows] * bounds[-1])]
        return chosen

    def place(self, chosen: Array, normal: Array) -> Array:
        # einsum treats each row alone. A matrix product's rounding would depend on how many there are.
        latent: Array = self._means[chosen]
        for start in range(0, len(chosen), 256):
            rows = slice(start, start + 256)
            latent[rows] += np.einsum("nij,nj->ni", self._factors[chosen[rows]], normal[rows])
        return latent
