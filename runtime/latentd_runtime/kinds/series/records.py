"""Each term's highest values in a series' past, and the rows that pass them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.layout import BLAMES, TERMS
from latentd_runtime.kinds.series.past import BLOCK_ROWS, BLOCKS

# A bar is the highest value of all but so many earlier blocks. A row is unheard of where its terms pass the usual
# bar by so much in all, or the grave one, which a fault passes however often it has come before, or where the
# logarithm of one reading's blame passes its own. The smaller excesses make it a change.
_USUAL_EXCUSED, _USUAL_EXCESS, _CHANGE_EXCESS = 3, 3.3, 2.0
_GRAVE_EXCUSED, _GRAVE_EXCESS = 12, 10.0
_BLAME_EXCUSED, _BLAME_EXCESS, _BLAME_CHANGE_EXCESS = 1, 2.8, 1.5
_LOWEST_BLAME_BAR = 2.0
_OPEN_BLOCKS = 2  # set no bar yet, or a fault would raise its own as it grew
_CHANGE_TERMS = np.array([term.role in ("change", "both") for term in TERMS])


class Records:
    def __init__(self, highest_terms: Sequence[float], readings: int) -> None:
        """No bar is below the calibration's `highest_terms`."""
        self._readings = readings
        self._floors = np.array([*highest_terms, *[_LOWEST_BLAME_BAR] * min(readings, BLAMES)], np.float32)

    def advance(self, past: Array, terms: Array, blame: Array, ranked: Array) -> tuple[Array, Array, Array]:
        """The first three `Signs` of [groups, rows], which `ranked` numbers."""
        terms = np.concatenate([terms, self._shared(blame)], 2)
        blocks = (ranked[:, :1] % BLOCK_ROWS + np.arange(terms.shape[1] + 1)) // BLOCK_ROWS
        tape = _with_new_rows(past, terms, blocks)
        unheard_of, changed = np.zeros((2, *ranked.shape), bool)
        changed_blame = np.full(ranked.shape, -1)
        high = np.add.reduce(np.maximum(terms - self._floors, 0), 2) > _BLAME_CHANGE_EXCESS
        if np.count_nonzero(high):
            starts, own = np.unique(high.nonzero()[0] * tape.shape[1] + blocks[:, :-1][high], return_inverse=True)
            earlier = tape.reshape(-1, tape.shape[2])[starts[:, None] + np.arange(BLOCKS - _OPEN_BLOCKS)]
            records, passing = np.maximum(np.sort(earlier, 1), self._floors), terms[high]
            usual, grave, blames = (
                np.maximum(passing - records[own, -1 - excused], 0)
                for excused in (_USUAL_EXCUSED, _GRAVE_EXCUSED, _BLAME_EXCUSED)
            )
            usual, grave, blames = usual[:, : len(TERMS)], grave[:, : len(TERMS)], blames[:, len(TERMS) :]
            unheard_of[high] = (
                (usual.sum(1) > _USUAL_EXCESS) | (grave.sum(1) > _GRAVE_EXCESS) | (blames.max(1) > _BLAME_EXCESS)
            )
            changed[high] = usual[:, _CHANGE_TERMS].sum(1) > _CHANGE_EXCESS
            changed_blame[high] = np.where(blames.max(1) > _BLAME_CHANGE_EXCESS, blames.argmax(1), -1)
        return unheard_of, changed, changed_blame

    def _shared(self, blame: Array) -> Array:
        shared: Array = np.log1p(blame[..., : min(self._readings, BLAMES)])
        for start in range(BLAMES, self._readings, BLAMES):
            more = np.log1p(blame[..., start : min(self._readings, start + BLAMES)])
            shared[..., : more.shape[2]] = np.maximum(shared[..., : more.shape[2]], more)
        return shared


def _with_new_rows(past: Array, terms: Array, blocks: Array) -> Array:
    """Each block's highest terms, old and new. `blocks` counts from the one that was open, to the row after these."""
    tape: Array = past["highest"]
    if not np.count_nonzero(blocks[:, -1]):
        np.maximum(tape[:, -1], np.maximum.reduce(terms, 1), out=tape[:, -1])
        return tape
    groups, count, width = terms.shape
    tape = np.concatenate([tape, np.zeros((groups, blocks[:, -1].max(), width), np.float32)], 1)
    group, row = np.nonzero(np.diff(blocks[:, :-1], prepend=-1))
    places = group, BLOCKS - 1 + blocks[group, row]
    tape[places] = np.maximum(tape[places], np.maximum.reduceat(terms.reshape(-1, width), group * count + row))
    past["highest"] = tape[np.arange(groups)[:, None], blocks[:, -1:] + np.arange(BLOCKS)]
    return tape
