"""Scores against each series' own past: p-values that hold under drift, and the signs that make an incident."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from latentd.rows import Array
from latentd_runtime.calibration import PValues
from latentd_runtime.kinds.series.following import Followed
from latentd_runtime.kinds.series.layout import TERMS, Layout
from latentd_runtime.kinds.series.learned import Learned
from latentd_runtime.kinds.series.past import BLOCK_ROWS, BLOCKS, PRESENT_ROWS, RANKED_ROWS

_TIE = np.float32(1e-4)
_RANKED_AT_ONCE = 256
# Rows are unheard of where their terms pass, by this much in all, what all but a few earlier blocks stayed below.
EXCESS, _EXCUSED_BLOCKS = 2.0, 3
_OPEN_BLOCKS = 2  # a fault must not set its own bar as it grows
_FIRST_ROWS = 2 * BLOCK_ROWS  # of an unknown machine, which raise no incident
# A reading has left its range when it is this share of the range beyond it, for a whole window.
MARGIN = 0.25
_HIGH_SURPRISE = -np.log(0.01)
_LASTING_ROWS, _RECENT_ROWS = 256, 32
_PRESENT, _CHANGE = (np.array([term.role in (role, "both") for term in TERMS]) for role in ("present", "change"))


class Signs(NamedTuple):
    """For [groups, rows]. The last two have an entry for each reading, and a last one for the score as a whole."""

    unheard_of: Array
    changed: Array  # unheard of, even if levels are left aside
    recovering: Array  # the row itself is nearer to normal than those before it
    outside: Array  # its normal range
    departed: Array  # from that range, clearly and for long


class Judge:
    def __init__(self, layout: Layout, learned: Learned) -> None:
        limits = learned.limits
        self._layout, self._learning_rows = layout, learned.learning_rows
        self._p_values = list(map(PValues, limits.calibrations))
        self._stages = np.array(layout.stages)
        self._floors = np.array(limits.highest_terms, np.float32)
        self._low, self._high = np.array([limits.lowest_levels, limits.highest_levels], np.float32)
        margin = np.float32(MARGIN) * (self._high - self._low)
        self._far_low, self._far_high = self._low - margin, self._high + margin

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

    def advance(self, past: Array, followed: Followed, surprises: Array, terms: Array) -> tuple[Array, Signs]:
        """Each row's p-value and signs. Moves the rest of `past` on."""
        count = surprises.shape[1]
        ranked = past["ranked"][:, None] + np.arange(count)
        tape = np.concatenate([past["surprises"], surprises], 1)
        p_values = among_earlier(surprises, _trailing(tape, RANKED_ROWS, count), ranked)

        excess = self._excess(past, terms, ranked)
        present = np.concatenate([past["present"], terms[..., _PRESENT].sum(2)], 1)
        outside, departed = self._lasting(followed, tape, ranked)
        unheard_of = changed = recovering = np.zeros(surprises.shape, bool)
        if excess is not None:
            unheard_of, changed = excess.sum(2) > EXCESS, excess[..., _CHANGE].sum(2) > EXCESS
            recovering = present[:, PRESENT_ROWS:] < 0.8 * _trailing(present, PRESENT_ROWS, count).mean(2)
        if followed.learned is not None:
            unheard_of, changed = (sign & (followed.learned > _FIRST_ROWS) for sign in (unheard_of, changed))
            departed &= (followed.learned > self._learning_rows)[..., None]
        past["surprises"], past["present"] = tape[:, count:], present[:, count:]
        past["ranked"] += count
        past["seen"] += count
        return p_values, Signs(unheard_of, changed, recovering, outside, departed)

    def _excess(self, past: Array, terms: Array, ranked: Array) -> Array | None:
        """By how much each term passes its bar. None if no row can be unheard of."""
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
        wanted = np.maximum(highest - self._floors, 0).sum(1) > EXCESS
        if not wanted.any():
            return None
        earlier = tape[group[wanted, None], block[wanted, None] + np.arange(BLOCKS - _OPEN_BLOCKS)]
        bars = highest.copy()
        bars[wanted] = np.maximum(np.sort(earlier, 1)[:, -1 - _EXCUSED_BLOCKS], self._floors)
        excess: Array = np.maximum(terms - bars[begins.cumsum().reshape(groups, count) - 1], 0)
        return excess

    def _lasting(self, followed: Followed, surprises: Array, ranked: Array) -> tuple[Array, Array]:
        window, quarter, levels = self._layout.window, self._layout.quarter, followed.long_levels
        outside, departed = np.zeros((2, *ranked.shape, self._layout.readings + 1), bool)
        now = levels[:, window:]
        outside[..., :-1] = (now < self._low) | (now > self._high) | (followed.stillness > 0)
        if outside.any():
            for far in (levels < self._far_low, levels > self._far_high):
                quarters = (far[:, window - lag : far.shape[1] - lag] for lag in range(0, window, quarter))
                departed[..., :-1] |= np.logical_and.reduce(list(quarters))
            departed[..., :-1] &= (ranked >= window)[..., None]
            departed[..., :-1] |= followed.stillness >= 1
        high = (surprises[:, RANKED_ROWS - _LASTING_ROWS :] > _HIGH_SURPRISE).cumsum(1)
        so_far = high[:, _LASTING_ROWS:]
        outside[..., -1] = so_far - high[:, _LASTING_ROWS - _RECENT_ROWS : -_RECENT_ROWS] >= _RECENT_ROWS // 2
        departed[..., -1] = outside[..., -1] & (so_far - high[:, :-_LASTING_ROWS] >= 0.9 * _LASTING_ROWS)
        return outside, departed


def among_earlier(surprises: Array, earlier: Array, ranked: Array) -> Array:
    """P-values that are small only if a row is rare both in calibration and among the series' `earlier` rows.

    `earlier` has one more axis. Its entries are negative where the series is younger than they are many.
    """
    as_high = np.empty(surprises.shape)
    for start in range(0, surprises.shape[-1], _RANKED_AT_ONCE):
        part = slice(start, start + _RANKED_AT_ONCE)
        passing = earlier[..., part, :] >= surprises[..., part, None] - _TIE
        as_high[..., part] = passing.view(np.uint8).sum(-1, np.uint16)
    p_values: Array = (as_high + 1) / (np.minimum(ranked, RANKED_ROWS) + 1)
    if (top := as_high == 0).any():  # surprises are exponential, so the tail past the highest is known
        p_values[top] *= np.exp(np.maximum(earlier[top].max(-1), 0) - surprises[top].astype(np.float64))
    p_values = np.maximum(p_values, np.maximum(np.exp(-surprises.astype(np.float64)), np.finfo(np.float64).tiny))
    return np.minimum(p_values, 1)


def _trailing(tape: Array, length: int, count: int) -> Array:
    """[groups, count, length]: the entries before each of the tape's last `count`."""
    return as_strided(tape, (len(tape), count, length), (*tape.strides, tape.strides[1]), writeable=False)
