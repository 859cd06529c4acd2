"""Scores against each series' own past: p-values that hold under drift, and the signs that make an incident."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from latentd.rows import Array
from latentd_runtime.calibration import PValues
from latentd_runtime.kinds.series.following import Followed
from latentd_runtime.kinds.series.layout import TERMS, Layout
from latentd_runtime.kinds.series.learned import Learned
from latentd_runtime.kinds.series.past import BLAMES, BLOCK_ROWS, BLOCKS, PRESENT_ROWS, RANKED_ROWS

_TIE = np.float32(1e-4)
_RANKED_AT_ONCE = 256
_DOUBT, _SMALLEST_P = 4, np.finfo(np.float64).tiny
_LATELY_ROWS = 256  # a score that creeps up passes most older ones, so it is also ranked among just these
# A row is unheard of where its terms pass, by this much in all, what all but so many earlier blocks stayed below.
# The second bar lets a grave fault raise an incident however often it has come before.
_BARS = (3.3, 3), (10.0, 12)
_CHANGE_EXCESS = 2.0
# It is also where the logarithm of one reading's blame does. Less makes it a change.
_BLAME_BAR, _BLAME_CHANGE, _USUAL_BLAME = (2.8, 1), 1.5, 2.0
_OPEN_BLOCKS = 2  # a fault must not set its own bar as it grows
_FIRST_ROWS = 2 * BLOCK_ROWS  # of an unknown machine, which raise no incident
# A reading has left its range when it is this share of the range beyond it, for a whole window.
MARGIN = 0.25
_HIGH_SURPRISE = -np.log(0.01)
_LASTING_ROWS, _RECENT_ROWS = 256, 32
_PRESENT, _CHANGE = (np.array([term.role in (role, "both") for term in TERMS]) for role in ("present", "change"))


class Signs(NamedTuple):
    """For [groups, rows]. The last three have an entry for each reading, and a last one for the score as a whole."""

    unheard_of: Array
    changed: Array  # in a way that an earlier change of level does not explain
    recovering: Array  # the row itself is nearer to normal than those before it
    leaning: Array  # for readings alone: a whole window lies well to one side, as when a decline begins
    outside: Array  # its normal range
    departed: Array  # from that range, clearly and for long. For the score as a whole, only at the first such row.


class Judge:
    def __init__(self, layout: Layout, learned: Learned) -> None:
        limits = learned.limits
        self._layout, self._learning_rows = layout, learned.learning_rows
        self._p_values = list(map(PValues, limits.calibrations))
        self._stages = np.array(layout.stages)
        self._floors = np.array(limits.highest_terms + [_USUAL_BLAME] * min(layout.readings, BLAMES), np.float32)
        self._low, self._high = np.array([limits.lowest_levels, limits.highest_levels], np.float32)
        margin = np.float32(MARGIN) * (self._high - self._low)
        self._far_low, self._far_high = self._low - margin, self._high + margin
        # For the sum of four quarters: the range's middle, and half of the way to its ends.
        self._leanings = 2 * (self._low + self._high), self._high - self._low

    def surprises(self, scores: Array, known: Array) -> Array:
        """Minus the log of the share of calibration rows that score so high, where as few rows are known."""
        if known.min() >= self._layout.window:
            p_values = self._p_values[-1](scores)
        else:
            stages, p_values = np.searchsorted(self._stages, known, "right") - 1, np.empty(scores.shape)
            for stage in np.unique(stages).tolist():
                p_values[stages == stage] = self._p_values[stage](scores[stages == stage])
        surprises: Array = (-np.log(p_values)).astype(np.float32)
        return surprises

    def advance(
        self, past: Array, followed: Followed, surprises: Array, terms: Array, blame: Array
    ) -> tuple[Array, Signs]:
        """Each row's p-value and signs. Moves the rest of `past` on."""
        count = surprises.shape[1]
        ranked = past["ranked"][:, None] + np.arange(count)
        tape = np.concatenate([past["surprises"], surprises], 1)
        p_values = among_earlier(surprises, _trailing(tape, RANKED_ROWS, count), ranked)

        unheard_of, changed = self._against_records(past, np.concatenate([terms, self._blames(blame)], 2), ranked)
        present = np.concatenate([past["present"], terms[..., _PRESENT].sum(2)], 1)
        recovering = changed.copy()
        if changed.any():
            recovering[changed] = present[:, PRESENT_ROWS:][changed] < 0.8 * _trailing(present, PRESENT_ROWS, count)[
                changed
            ].mean(1)
        leaning, outside, departed = self._lasting(followed, tape, ranked)
        if followed.learned is not None:
            unheard_of, changed = (sign & (followed.learned > _FIRST_ROWS) for sign in (unheard_of, changed))
            departed &= (followed.learned > self._learning_rows)[..., None]
        past["surprises"], past["present"] = tape[:, count:], present[:, count:]
        past["ranked"] += count
        past["seen"] += count
        return p_values, Signs(unheard_of, changed, recovering, leaning, outside, departed)

    def _blames(self, blame: Array) -> Array:
        readings = self._layout.readings
        shared: Array = np.log1p(blame[..., : min(readings, BLAMES)])
        for start in range(BLAMES, readings, BLAMES):
            more = np.log1p(blame[..., start : min(readings, start + BLAMES)])
            shared[..., : more.shape[2]] = np.maximum(shared[..., : more.shape[2]], more)
        return shared

    def _against_records(self, past: Array, terms: Array, ranked: Array) -> tuple[Array, Array]:
        """Which rows are unheard of, and which have changed. `terms` end in the blames."""
        groups, count, width = terms.shape
        blocks = ranked // BLOCK_ROWS - ranked[:, :1] // BLOCK_ROWS
        begins = ranked % BLOCK_ROWS == 0
        begins[:, 0] = True
        group, row = np.nonzero(begins)
        block, finished = blocks[group, row], (ranked[:, 0] % BLOCK_ROWS + count) // BLOCK_ROWS
        tape = np.concatenate([past["highest"], np.zeros((groups, finished.max(), width), np.float32)], 1)
        highest = np.maximum.reduceat(terms.reshape(-1, width), group * count + row)
        tape[group, BLOCKS - 1 + block] = np.maximum(tape[group, BLOCKS - 1 + block], highest)
        past["highest"] = tape[np.arange(groups)[:, None], finished[:, None] + np.arange(BLOCKS)]

        unheard_of, changed = np.zeros((2, groups, count), bool)
        high = np.maximum(terms - self._floors, 0).sum(2) > _BLAME_CHANGE
        if high.any():
            stretches, own = np.unique(begins.cumsum()[high.ravel()] - 1, return_inverse=True)
            earlier = tape[group[stretches, None], block[stretches, None] + np.arange(BLOCKS - _OPEN_BLOCKS)]
            records, passing = np.maximum(np.sort(earlier, 1), self._floors), terms[high]
            usual, grave, blames = (
                np.maximum(passing - records[own, -1 - excused], 0) for _, excused in (*_BARS, _BLAME_BAR)
            )
            usual, grave, blames = usual[:, : len(TERMS)], grave[:, : len(TERMS)], blames[:, len(TERMS) :].max(1)
            unheard_of[high] = (usual.sum(1) > _BARS[0][0]) | (grave.sum(1) > _BARS[1][0]) | (blames > _BLAME_BAR[0])
            changed[high] = (usual[:, _CHANGE].sum(1) > _CHANGE_EXCESS) | (blames > _BLAME_CHANGE)
        return unheard_of, changed

    def _lasting(self, followed: Followed, surprises: Array, ranked: Array) -> tuple[Array, Array, Array]:
        window, quarter, levels = self._layout.window, self._layout.quarter, followed.long_levels
        outside, departed = np.zeros((2, *ranked.shape, self._layout.readings + 1), bool)
        quarters = [levels[:, window - lag : levels.shape[1] - lag] for lag in range(0, window, quarter)]
        leaning = np.abs(quarters[0] + quarters[1] + quarters[2] + quarters[3] - self._leanings[0]) > self._leanings[1]
        outside[..., :-1] = (quarters[0] < self._low) | (quarters[0] > self._high) | (followed.stillness > 0)
        if outside.any():
            departed[..., :-1] = (reduce(np.maximum, quarters) < self._far_low) | (
                reduce(np.minimum, quarters) > self._far_high
            )
            departed[..., :-1] &= (ranked >= window)[..., None]
            departed[..., :-1] |= followed.stillness >= 1
        # From the row before the first, to see where the score's departure begins.
        high = (surprises[:, RANKED_ROWS - _LASTING_ROWS - 1 :] > _HIGH_SURPRISE).cumsum(1)
        so_far = high[:, _LASTING_ROWS:]
        lately = so_far - high[:, _LASTING_ROWS - _RECENT_ROWS : -_RECENT_ROWS] >= _RECENT_ROWS // 2
        lasting = lately & (so_far - high[:, :-_LASTING_ROWS] >= 0.9 * _LASTING_ROWS)
        outside[..., -1], departed[..., -1] = lately[:, 1:], lasting[:, 1:] & ~lasting[:, :-1]
        return leaning, outside, departed


def among_earlier(surprises: Array, earlier: Array, ranked: Array) -> Array:
    """P-values that are small only if a row is rare both in calibration and among the series' `earlier` rows.

    `earlier` has one more axis. Its entries are negative where the series is younger than they are many.
    """
    as_high, lately = np.empty((2, *surprises.shape))
    for start in range(0, surprises.shape[-1], _RANKED_AT_ONCE):
        part = slice(start, start + _RANKED_AT_ONCE)
        passing = earlier[..., part, :] >= surprises[..., part, None] - _TIE
        # Eight at a time: each byte of a word keeps a count of its own.
        words = (
            np.ascontiguousarray(passing).view(np.uint64).reshape(*passing.shape[:-1], -1, _LATELY_ROWS // 8).sum(-1)
        )
        counts = words[..., None].view(np.uint8).sum(-1)
        as_high[..., part], lately[..., part] = counts.sum(-1), counts[..., -1]
    known, exact = np.minimum(ranked, RANKED_ROWS), surprises.astype(np.float64)
    p_values: Array = np.maximum((as_high + 1) / (known + 1), lately / _LATELY_ROWS)
    if (top := as_high == 0).any():  # surprises are exponential, so the tail past the highest is known
        p_values[top] *= np.exp(np.maximum(earlier[top].max(-1), 0) - exact[top])
    # A calibration on a few stretches of rows is rough, so it gives way as the series' own past grows.
    calibrated = np.exp(-exact) / (1 + (_DOUBT - 1) / RANKED_ROWS * known)
    return np.minimum(np.maximum(np.maximum(p_values, calibrated), _SMALLEST_P), 1)


def _trailing(tape: Array, length: int, count: int) -> Array:
    """[groups, count, length]: the entries before each of the tape's last `count`."""
    return as_strided(tape, (len(tape), count, length), (*tape.strides, tape.strides[1]), writeable=False)
