"""Which images show the same part, so that no part is on both sides of a fold."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from latentd.rows import Array

_DIRECTIONS = 64
_SAME_PART = 0.25  # shots of one part correlate at about 0.75, and different parts at under 0.1
_LARGEST_SHARE = 0.25


def parts_of(features: Tensor) -> Array:
    """A number for each image. Shots of one part differ from the usual image in the same ways at the same places."""
    from scipy.sparse.csgraph import connected_components

    usual = torch.stack([some.float().sum(0) for some in features.split(32)]).sum(0) / len(features)

    def own(images: Tensor) -> Tensor:
        differences = images.float() - usual
        return differences - differences.mean(1, keepdim=True)

    sample = own(features[:: -(-len(features) // 64)]).flatten(0, 1)
    variances, axes = torch.linalg.eigh(sample.T @ sample / len(sample))
    whitening = (axes / (variances.relu() + 0.03 * variances.mean() + 1e-6).sqrt())[:, -_DIRECTIONS:]
    prints = torch.cat([F.normalize((own(some) @ whitening).flatten(1)) for some in features.split(32)])
    likeness = (prints @ prints.T).numpy()
    # Where many parts share a pose, they chain into one group, and only a stricter limit tells them apart.
    for limit in (_SAME_PART, 0.4, 0.55, 0.7, 0.85, 0.99):
        parts: Array = connected_components(likeness > limit, directed=False)[1]
        if np.bincount(parts).max() <= max(_LARGEST_SHARE * len(parts), min(8, len(parts) // 2)):
            return parts
    return parts if parts.max() else np.arange(len(parts))


def folds_by(parts: Array, count: int, generator: np.random.Generator) -> Array:
    """The largest parts first, each to the fold that is smallest so far."""
    sizes, filled = np.bincount(parts), np.zeros(count)
    folds = np.zeros(len(sizes), np.int64)
    for part in np.argsort(generator.random(len(sizes)) - sizes):
        folds[part] = filled.argmin()
        filled[folds[part]] += sizes[part]
    return folds[parts]
