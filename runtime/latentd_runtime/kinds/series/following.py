"""The next rows of some series to the graph's inputs. Arrays are [groups, rows, readings]."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.baselines import Baselines
from latentd_runtime.kinds.series.layout import Layout
from latentd_runtime.kinds.series.learned import Learned
from latentd_runtime.kinds.series.readings import Readings
from latentd_runtime.kinds.series.schema import SeriesSchema
from latentd_runtime.kinds.series.seasons import Seasons
from latentd_runtime.kinds.series.windows import lone_windows, make_windows

_FARTHEST = 1e5  # in a group's own scale, so that sums of fourth powers fit a float
_FILLED_AT_ONCE = 4096


class Followed(NamedTuple):
    inputs: tuple[Array, Array, Array]  # see `layout.INPUTS`
    centre: Array
    scale: Array
    known: Array  # [groups, rows]
    learned: Array | None  # the rows that each one's baseline rests on; None if all are fixed
    stillness: Array  # from 0 to 1, as a reading stays the same for longer than is normal
    stopped: Array  # for how many rows it has, at the row where that reaches 1; otherwise 0
    long_levels: Array  # beginning a window earlier


class Follower:
    def __init__(self, schema: SeriesSchema, learned: Learned) -> None:
        readings = learned.readings
        self.layout = Layout(schema.window, len(readings))
        self.readings = Readings(readings, learned.states)
        self.seasons = Seasons(readings, learned.season_bins, learned.season_start)
        self._baselines = Baselines(learned)
        self._rests = np.array([reading.rest for reading in readings])
        self._longest_runs = np.array([[1e12 if run is None else run for run in r.longest_runs] for r in readings]).T
        self._persistences = np.array([reading.persistence for reading in readings]).clip(0, 1)
        self._factors = np.array([reading.factors for reading in readings])
        self._never_missing = np.array([reading.longest_runs[2] == 0 for reading in readings])

    def advance(self, past: Array, tensor: Array, clocks: Array, after_gap: Array) -> Followed:
        """Moves the groups' records in `past` on, as far as that needs no scores."""
        window, count = self.layout.window, tensor.shape[1]
        values = self.readings.values(tensor)
        totals = self.readings.totals
        if len(totals):
            running = np.concatenate([past["totals"][:, None, totals], values[..., totals]], 1)
            values[..., totals] = self.readings.increments(running[:, 1:], running[:, :-1], after_gap)
            past["totals"][:, totals] = running[:, -1]
        before = np.concatenate([past["latest"][:, None], values[:, :-1]], 1)
        missing, was_missing = np.isnan(values), np.isnan(before)
        runs = _since((values != before) & ~(missing & was_missing), past["runs"])
        clocks = np.concatenate([past["clocks"], clocks], 1)
        season, spread = self.seasons.at(clocks)
        is_learning = np.count_nonzero(past["learned"] < self._baselines.rows)
        learned = past["learned"][:, None] + np.arange(1, count + 1) if is_learning else None
        centre, scale = past["centre"][:, None], past["scale"][:, None]
        if is_learning:
            centre, scale = self._baselines.advance(past, values, before, season[:, window:])
        scaled = _scaled(values, centre, scale)
        longest = np.where(values == self._rests, self._longest_runs[1], self._longest_runs[0])
        if np.count_nonzero(missing) or np.count_nonzero(was_missing):
            longest = np.where(missing, self._longest_runs[2], longest)
            # The model has never seen how a filled value joins on to a real one in these readings.
            after_gap = after_gap | ((missing != was_missing) & self._never_missing).any(2)
            scaled = self._filled(past, scaled, missing, runs, season[:, window:])
        else:
            past["carried"] = scaled[:, -1]
        known = _since(after_gap[..., None], past["known"][:, None] - 1)[..., 0] + 1
        too_long, ramp = runs - 1.5 * longest - 2, longest + 6
        stillness = np.minimum(np.maximum(too_long, 0) / ramp, 1)
        stopped = runs * (np.floor(too_long - ramp) == 0)

        tape = np.concatenate([past["values"], scaled], 1)
        windows, long_levels = make_windows(self.layout, tape, season, (tape - season) / spread, stillness)
        past["values"], past["clocks"], past["latest"] = tape[:, count:], clocks[:, count:], values[:, -1]
        past["runs"], past["known"] = runs[:, -1], known[:, -1]
        rarities = self.readings.rarities(tensor.reshape(len(windows), -1))
        inputs = windows, rarities, np.minimum(known, window).astype(np.float32).reshape(-1, 1)
        if len(totals):  # so that what is expected of them is a total too
            centre = np.broadcast_to(centre, values.shape).copy()
            centre[..., totals] += np.where(np.isnan(values[..., totals]), running[:, 1:], running[:, :-1])
        return Followed(inputs, centre, scale, known, learned, stillness, stopped, long_levels)

    def lone(self, tensor: Array, clocks: Array, timed: Array, centre: Array, scale: Array) -> tuple[Array, ...]:
        """The inputs for [rows, columns] that are judged without a past."""
        scaled = _scaled(self.readings.values(tensor), centre, scale)
        scaled[:, self.readings.totals] = np.nan
        season, spread = self.seasons.at(clocks)
        season = season * timed[:, None]
        if (missing := np.isnan(scaled)).any():
            scaled = np.where(missing, season + self._from_the_others(scaled - season), scaled)
        windows = lone_windows(self.layout, scaled, season, (scaled - season) / spread)
        return windows, self.readings.rarities(tensor), timed.astype(np.float32)[:, None]

    def _filled(self, past: Array, scaled: Array, missing: Array, runs: Array, season: Array) -> Array:
        """A missing value starts at the last one, and fades to what the season and the other readings suggest."""
        last_seen = np.maximum.accumulate(np.where(missing, 0, np.arange(1, scaled.shape[1] + 1)[:, None]), 1)
        carried: Array = np.take_along_axis(np.concatenate([past["carried"][:, None], scaled], 1), last_seen, 1)
        past["carried"] = carried[:, -1]
        rows = missing.any(2)
        suggested = season[rows] + self._from_the_others(scaled[rows] - season[rows])
        filled = suggested + self._persistences ** (np.maximum(runs[rows], 0) + 1) * (carried[rows] - suggested)
        carried[rows] = np.where(missing[rows], filled, scaled[rows])
        return carried

    def _from_the_others(self, levels: Array) -> Array:
        """Each reading's expected level, given those that are not NaN, by a model of shared factors."""
        factors, estimates = self._factors, np.zeros(levels.shape)
        products = (factors[:, :, None] * factors[:, None]).reshape(len(factors), -1)
        for start in range(0, len(levels) * bool(factors.size), _FILLED_AT_ONCE):
            part = levels[start : start + _FILLED_AT_ONCE]
            precision = (~np.isnan(part) @ products).reshape(len(part), factors.shape[1], -1) + np.eye(factors.shape[1])
            shared = np.linalg.solve(precision, (np.nan_to_num(part) @ factors)[..., None])[..., 0]
            estimates[start : start + len(part)] = shared @ factors.T
        return estimates.clip(-_FARTHEST, _FARTHEST)


def _scaled(values: Array, centre: Array, scale: Array) -> Array:
    with np.errstate(over="ignore"):
        scaled: Array = np.minimum(np.maximum((values - centre) / scale, -_FARTHEST), _FARTHEST).astype(np.float32)
    return scaled


def _since(events: Array, before: Array) -> Array:
    """For each row, the rows since the last event; 0 at one. `before` is that count for the row before the first."""
    if events.shape[1] == 1:
        return np.where(events, 0, before[:, None] + 1)
    rows = np.arange(events.shape[1])[:, None]
    counts: Array = rows - np.maximum.accumulate(np.where(events, rows, -1 - before[:, None]), 1)
    return counts
