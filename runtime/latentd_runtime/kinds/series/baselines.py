"""An unknown machine's centre and scale, learned as it reports."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.learned import Learned

_TYPICAL_ROWS = 4  # the fleet's typical scale counts for as much as so many rows
_FARTHEST = 1e100


class Baselines:
    def __init__(self, learned: Learned) -> None:
        self.rows = learned.learning_rows
        self._origins, self._typical = np.array(learned.fleet.centres), np.array(learned.typical_scales)
        self._moves = np.array([reading.move for reading in learned.readings])

    def advance(self, past: Array, values: Array, before: Array, season: Array) -> tuple[Array, Array]:
        """The centre and scale as of each row, for [groups, rows, readings]. `before` is each value's predecessor."""
        learned = past["learned"]
        counts = learned[:, None] + np.arange(1, values.shape[1] + 1)
        taken = (counts <= self.rows)[..., None] & ~np.isnan(values)
        moved = (values - self._origins).clip(-_FARTHEST, _FARTHEST)
        changes = np.nan_to_num(np.abs(values - before)).clip(0, _FARTHEST)
        parts = np.where(taken, np.stack([np.ones_like(moved), moved, moved * moved, changes, season]), 0)
        parts[:, :, 0] += past["sums"].swapaxes(0, 1)
        sums = parts.cumsum(2)
        centre, scale = self._of_sums(sums)
        fixed = (learned >= self.rows)[:, None, None] | (sums[0] < 1)
        centre = np.where(fixed, past["centre"][:, None], centre)
        scale = np.where(fixed, past["scale"][:, None], scale)
        past["sums"], past["centre"], past["scale"] = sums[:, :, -1].swapaxes(0, 1), centre[:, -1], scale[:, -1]
        past["learned"] = np.maximum(learned, np.minimum(counts[:, -1], self.rows))
        return centre, scale

    def _of_sums(self, sums: Array) -> tuple[Array, Array]:
        count = np.maximum(sums[0], 1)
        mean, square, move, season = sums[1:] / count
        # How much a reading moves shows its scale within a few rows. Its spread needs a whole season to.
        quick = np.where(move > 0, move / self._moves, self._typical)
        slow = np.where(move > 0, np.sqrt(np.maximum(square - mean * mean, 0)), self._typical)
        share, trust = np.minimum(count / self.rows, 1) ** 2, count / (count + _TYPICAL_ROWS)
        own = (1 - share) * np.log(quick) + share * np.log(np.maximum(slow, quick / 1e3))
        scale = np.exp(trust * own + (1 - trust) * np.log(self._typical))
        return self._origins + mean - scale * season, scale
