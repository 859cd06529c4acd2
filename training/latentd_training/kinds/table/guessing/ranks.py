"""A number column's distribution, in few enough values for model.json."""

from __future__ import annotations

import numpy as np
import torch

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.learned import Ranks

_WIDEST_VOIDS = 0.05  # of the budget


def fit_ranks(readings: Array, budget: int) -> Ranks:
    """Lists evenly spaced quantiles, the tails, every spike with its neighbours, and the edges of the widest voids."""
    values, counts = np.unique(readings, return_counts=True)
    through = np.cumsum(counts)
    kept = np.arange(len(values))
    if len(values) > budget:
        tail = np.geomspace(1, max(2, len(readings) / budget), budget // 8)
        places = np.concatenate([np.linspace(1, len(readings), budget // 2), tail, len(readings) + 1 - tail])
        spikes = np.flatnonzero(counts >= max(3, len(readings) / budget))
        voids = np.argsort(-np.diff(values / 2), kind="stable")[: max(1, int(_WIDEST_VOIDS * budget))]
        chosen = [np.searchsorted(through, places.round()), spikes - 1, spikes, spikes + 1, voids, voids + 1]
        kept = np.unique(np.concatenate(chosen).clip(0, len(values) - 1))
    # A value takes up the ranks from its first row to its last, so one that was seen once is never drawn exactly.
    starts, ends = (through - counts + 0.5)[kept], through[kept] - 0.5
    starts[1:] -= 0.49 * (counts[kept][1:] > 1)
    ends[:-1] += 0.49 * (counts[kept][:-1] > 1)
    normal = torch.special.ndtri(torch.from_numpy(np.stack([starts, ends]) / len(readings))).numpy().round(5)
    return Ranks(values[kept].tolist(), *normal.tolist())
