"""A table's tensor to the numbers that are followed through time, and their blame back to its columns."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.learned import Reading, State
from latentd_runtime.kinds.table.schema import UNSEEN


class Readings:
    def __init__(self, readings: Sequence[Reading], states: Sequence[State]) -> None:
        self._readings, self._states = readings, states
        self.columns = np.array([reading.column for reading in readings])
        self._markers = [(index, marker) for index, reading in enumerate(readings) for marker in reading.markers]
        self._switches = np.flatnonzero([reading.category is not None for reading in readings])
        self._categories = np.array([readings[index].category for index in self._switches.tolist()])
        self.totals = np.flatnonzero([bool(reading.total) for reading in readings])
        self._restarts = np.array([reading.total == "restarts" for reading in readings if reading.total], bool)
        self._state_columns = np.array([state.column for state in states], np.intp)
        self._constants = np.array([math.nan if state.constant is None else state.constant for state in states])
        # For each state: missing, unseen, and then its categories.
        self._rarities = np.array([rarity for state in states for rarity in (0, *state.rarities)], np.float32)
        self._firsts = np.cumsum([2, *(len(state.rarities) + 1 for state in states)])[:-1]

    def values(self, tensor: Array) -> Array:
        values: Array = tensor.take(self.columns, axis=-1)
        for index, marker in self._markers:
            values[values[..., index] == marker, index] = np.nan
        if len(self._switches):
            codes = values[..., self._switches]
            values[..., self._switches] = np.where(np.isnan(codes), np.nan, codes == self._categories)
        return values

    def increments(self, totals: Array, before: Array, after_gap: Array) -> Array:
        """Of the running totals. One that spans a gap or a usual restart is missing."""
        with np.errstate(over="ignore"):
            rises = totals - before
        return np.where(after_gap[..., None] | (self._restarts & (rises < 0)), np.nan, rises)

    def rarities(self, tensor: Array) -> Array:
        if not self._states:
            return np.zeros((len(tensor), 1), np.float32)
        cells = tensor.take(self._state_columns, axis=1)
        codes = np.where(np.isnan(self._constants), cells, UNSEEN * (cells != self._constants))
        rarities: Array = self._rarities[np.where(np.isnan(cells), -2, codes).astype(np.intp) + self._firsts]
        return rarities

    def by_column(self, tensor: Array, blame: Array, expected: Array) -> tuple[Array, Array]:
        """`blame` has the readings and then the states; `expected` has the readings, in their own units."""
        blames, estimates = np.zeros(tensor.shape), np.zeros(tensor.shape)
        for index, state in enumerate(self._states, len(self._readings)):
            blames[:, state.column], estimates[:, state.column] = blame[:, index], state.constant or 0
        likeliest = np.full(tensor.shape, 0.5)
        for index, reading in enumerate(self._readings):
            column, value = reading.column, expected[:, index]
            blames[:, column] = np.maximum(blames[:, column], blame[:, index])
            if reading.category is None:
                estimates[:, column] = value
            else:
                estimates[value > likeliest[:, column], column] = reading.category
                likeliest[:, column] = np.maximum(likeliest[:, column], value)
        return blames, estimates
