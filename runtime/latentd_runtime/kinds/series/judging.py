"""Scores against each series' own past: the p-values, and the signs that make an incident."""

from __future__ import annotations

from functools import reduce

import numpy as np

from latentd.rows import Array
from latentd_runtime.calibration import PValues
from latentd_runtime.kinds.series.following import Followed
from latentd_runtime.kinds.series.incidents import Signs
from latentd_runtime.kinds.series.layout import TERMS, Layout
from latentd_runtime.kinds.series.learned import Learned
from latentd_runtime.kinds.series.past import BLOCK_ROWS, PRESENT_ROWS, RANKED_ROWS
from latentd_runtime.kinds.series.ranks import among_earlier, trailing
from latentd_runtime.kinds.series.records import Records

_FIRST_ROWS = 2 * BLOCK_ROWS  # of an unknown machine, which raise no incident
# A reading has departed from its range when it is this share of the range beyond it, for a whole window.
_MARGIN = 0.25
# The score has when nearly all of the lasting rows were beyond the calibration's highest hundredth.
_HIGH_SURPRISE = np.float32(-np.log(0.01))
_LASTING_ROWS, _LASTING_SHARE, _RECENT_ROWS = 256, 0.9, 32
_RECOVERED = 0.8
_PRESENT_TERMS = np.flatnonzero([term.role in ("present", "both") for term in TERMS])


class Judge:
    def __init__(self, layout: Layout, learned: Learned) -> None:
        limits = learned.limits
        self._layout, self._learning_rows = layout, learned.learning_rows
        self._p_values = list(map(PValues, limits.calibrations))
        self._records = Records(limits.highest_terms, layout.readings)
        low, usual_low, usual_high, high = np.array(limits.levels, np.float32)
        self._middles, self._reaches = (low + high) / 2, (high - low) / 2
        self._usual = [(level - self._middles) / self._reaches for level in (usual_low, usual_high)]

    def surprises(self, scores: Array, known: Array) -> Array:
        """Minus the log of the share of calibration rows that score so high, where as few rows are known."""
        if not np.count_nonzero(known < self._layout.window):
            p_values = self._p_values[-1](scores)
        else:
            stages, p_values = np.searchsorted(self._layout.stages, known, "right") - 1, np.empty(scores.shape)
            for stage in set(stages.ravel().tolist()):
                p_values[stages == stage] = self._p_values[stage](scores[stages == stage])
        surprises: Array = (-np.log(p_values)).astype(np.float32)
        return surprises

    def advance(
        self, past: Array, followed: Followed, surprises: Array, terms: Array, blame: Array
    ) -> tuple[Array, Signs]:
        """The p-values and signs of [groups, rows]. Moves the rest of `past` on."""
        count = surprises.shape[1]
        ranked = past["ranked"][:, None] + np.arange(count)
        tape = np.concatenate([past["surprises"], surprises], 1)
        p_values = among_earlier(surprises, trailing(tape, RANKED_ROWS), ranked)

        unheard_of, changed, changed_blame = self._records.advance(past, terms, blame, ranked)
        present = np.concatenate([past["present"], np.add.reduce(terms.take(_PRESENT_TERMS, 2), 2)], 1)
        recovering = changed | (changed_blame >= 0)
        if len((some := recovering.nonzero())[0]):
            before = trailing(present, PRESENT_ROWS)[some].mean(1)
            recovering[some] = present[:, PRESENT_ROWS:][some] < _RECOVERED * before
        outside, departed = np.zeros((2, *ranked.shape, self._layout.readings + 1), bool)
        leaning = self._place_levels(followed, ranked, outside[..., :-1], departed[..., :-1])
        _place_score(tape, outside[..., -1], departed[..., -1])
        stopped = followed.stopped * changed[..., None]  # a reading that often rests for long is no news
        if np.count_nonzero(stopped):
            unheard_of |= stopped.any(2)
        if followed.learned is not None:
            young = followed.learned <= _FIRST_ROWS
            unheard_of[young], changed[young], changed_blame[young] = False, False, -1
            departed &= (followed.learned > self._learning_rows)[..., None]
        past["surprises"], past["present"] = tape[:, count:], present[:, count:]
        past["ranked"], past["seen"] = ranked[:, -1] + 1, past["seen"] + count
        return p_values, Signs(unheard_of, changed, changed_blame, recovering, stopped, leaning, outside, departed)

    def _place_levels(self, followed: Followed, ranked: Array, outside: Array, departed: Array) -> Array:
        """Fills in `outside` and `departed`, and gives which readings lean."""
        window = self._layout.window
        levels = (followed.long_levels - self._middles) / self._reaches  # the range is now -1 to 1
        quarters = [levels[:, window - lag : levels.shape[1] - lag] for lag in range(0, window, self._layout.quarter)]
        outside[:] = (np.abs(quarters[0]) > 1) | (followed.stillness > 0)
        if np.count_nonzero(outside):
            least = np.maximum(reduce(np.minimum, quarters), -reduce(np.maximum, quarters))
            departed[:] = ((least > 1 + 2 * _MARGIN) & (ranked >= window)[..., None]) | (followed.stillness >= 1)
        whole = reduce(np.add, quarters) / len(quarters)
        leaning: Array = (whole < self._usual[0]) | (whole > self._usual[1])
        return leaning


def _place_score(surprises: Array, outside: Array, departed: Array) -> None:
    # From the row before the first, to see where a departure begins.
    high = surprises[:, RANKED_ROWS - _LASTING_ROWS - 1 :] > _HIGH_SURPRISE
    if np.count_nonzero(high) >= _RECENT_ROWS // 2:
        counts = high.cumsum(1)
        so_far = counts[:, _LASTING_ROWS:]
        lately = so_far - counts[:, _LASTING_ROWS - _RECENT_ROWS : -_RECENT_ROWS] >= _RECENT_ROWS // 2
        lasting = lately & (so_far - counts[:, :-_LASTING_ROWS] >= _LASTING_SHARE * _LASTING_ROWS)
        outside[:], departed[:] = lately[:, 1:], lasting[:, 1:] & ~lasting[:, :-1]
