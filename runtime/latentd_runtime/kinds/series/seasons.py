"""What each reading usually is at this hour of the week."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.learned import Reading


class Seasons:
    def __init__(self, readings: Sequence[Reading], bins: int, start: int) -> None:
        self._exist = any(reading.season for reading in readings)
        self._bins, self._start, self._count = bins, start, len(readings)
        means = [reading.season or [0.0] for reading in readings]
        spreads = [reading.season_spread or [1.0] for reading in readings]
        week = np.stack([np.resize(profile, 7 * bins) for profile in means + spreads], 1).astype(np.float32)
        self._week, self._rises = week, np.roll(week, -1, 0) - week

    def at(self, clocks: Array) -> tuple[Array, Array]:
        """The mean and the spread around it, each with a last axis for the readings."""
        if not self._exist:
            return np.zeros((*clocks.shape, self._count), np.float32), np.ones((*clocks.shape, self._count), np.float32)
        bins, rest = np.divmod((clocks - self._start) * self._bins, 86_400)
        both = self._rises.take(bins, 0, mode="wrap")
        both *= (rest / 86_400).astype(np.float32)[..., None]
        both += self._week.take(bins, 0, mode="wrap")
        return both[..., : self._count], both[..., self._count :]
