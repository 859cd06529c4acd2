"""Which cells make a row unusual, and what would be in them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.guesser import Guesser, Steps
from latentd_runtime.kinds.table.guessing.odds import USUAL, Odds, alike
from latentd_runtime.kinds.table.guessing.sheet import Sheet

_SUSPECTS = 6  # however few causes are asked for, so that the first few don't depend on that
_MOST_SUSPECTS = 32
_SUSPICIOUS = 1.5  # of the scorer's blame, which is in squared deviations
_CERTAIN = 1e4  # its blame for a value that raises the alarm by itself
_ROUNDS = 3
_SURELY_ABSENT = 0.95


class Blamed(NamedTuple):
    """Cells, row by row, and the worst of each row first."""

    rows: Array
    columns: Array
    expected: Array
    low: Array  # NaN for a category
    high: Array


def blame_cells(guesser: Guesser, sheet: Sheet, blame: Array, count: int) -> Steps[Blamed]:
    """The scorer's `blame` names the suspects. A wrong cell makes its partners look wrong too, so the least likely
    suspect is hidden, and the others are judged again without it."""
    observed = sheet.values.copy()
    worst = np.argsort(-blame, axis=1, kind="stable")[:, : min(max(count, _SUSPECTS), _MOST_SUSPECTS)]
    weights = np.take_along_axis(blame, worst, 1)
    is_left = weights >= _SUSPICIOUS
    is_left[:, 0] = True
    turns, strengths = np.full(worst.shape, _ROUNDS), np.zeros(worst.shape)
    for turn in range(_ROUNDS):
        rows, places = np.nonzero(is_left)
        if not len(rows):
            break
        columns, own = worst[rows, places], weights[rows, places]
        surprise, is_unusual = yield from _judged(sheet, rows, columns)
        is_unusual |= own >= _CERTAIN
        strength = np.full(worst.shape, -np.inf)
        strength[rows, places] = np.minimum(surprise, 100) + np.log1p(own) + 200 * is_unusual + own * (own >= _CERTAIN)
        is_strongest = np.arange(worst.shape[1]) == strength.argmax(1)[:, None]
        is_chosen = is_left & (is_strongest | (turn == _ROUNDS - 1))
        if turn:
            is_chosen[rows, places] &= is_unusual
        turns[is_chosen], strengths[is_chosen] = turn, strength[is_chosen]
        sheet.hide(np.nonzero(is_chosen)[0], worst[is_chosen])
        is_left &= ~is_chosen & is_chosen.any(1, keepdims=True)

    # Cells that are extreme together vouch for each other, so the chief suspect must also look usual on its own.
    rows = np.flatnonzero((turns[:, 0] == _ROUNDS) & (weights[:, 0] >= _SUSPICIOUS))
    is_extreme = np.zeros(blame.shape, bool)
    if len(rows):
        rows = rows[(yield from _judged(sheet, rows, worst[rows, 0], alone=True))[1]]
        is_extreme[rows, worst[rows, 0]], turns[rows, 0] = True, -1
        sheet.hide(rows, worst[rows, 0])

    rows, places = np.nonzero(turns < _ROUNDS)
    order = np.lexsort((-strengths[rows, places], turns[rows, places], rows))
    rows, columns = rows[order], worst[rows, places][order]
    expected, low, high, explains = yield from _expected(guesser, sheet, rows, columns, observed[rows, columns])
    explains |= is_extreme[rows, columns] | (blame[rows, columns] >= _CERTAIN)
    explains |= (np.diff(rows, prepend=-1) > 0) & (np.bincount(rows, explains) == 0)[rows]
    if not explains.all():  # such a cell was only the partner of a wrong one, and helps to tell what that should be
        sheet.hide(rows, columns)
        sheet.put(rows[~explains], columns[~explains], observed[rows[~explains], columns[~explains]])
        rows, columns = rows[explains], columns[explains]
        expected, low, high, _ = yield from _expected(guesser, sheet, rows, columns, observed[rows, columns])
    kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < count
    return Blamed(rows[kept], columns[kept], expected[kept], low[kept], high[kept])


def _judged(sheet: Sheet, rows: Array, columns: Array, alone: bool = False) -> Steps[tuple[Array, Array]]:
    """Each cell, given the rest of its row, or given nothing."""
    cells = np.zeros_like(sheet.cells[rows]) if alone else sheet.cells[rows]
    sheet.blank(cells, np.arange(len(rows)), columns)
    output = yield cells
    surprise, is_unusual = np.empty(len(rows)), np.empty(len(rows), bool)
    for some in alike(sheet.layout, columns):
        odds = Odds(sheet.layout, output, some, columns[some])
        surprise[some], is_unusual[some] = odds.judge(sheet.values[rows[some], columns[some]])
    return surprise, is_unusual


def _expected(
    guesser: Guesser, sheet: Sheet, rows: Array, columns: Array, observed: Array
) -> Steps[tuple[Array, Array, Array, Array]]:
    """What `fill` would put in these hidden cells, their usual range, and whether the observed value is outside it."""
    layout = sheet.layout
    guesser.rules.follow(sheet, np.arange(len(sheet.values)), np.flatnonzero(guesser.rules.is_ruled), with_gaps=False)
    output = yield sheet.cells
    expected, low, high = np.full((3, len(rows)), np.nan)
    absence, is_unusual = np.empty(len(rows)), np.empty(len(rows), bool)
    for some, odds in guesser.odds(sheet, output, rows, columns):
        if layout.is_number[columns[some[0]]]:
            expected[some], low[some], high[some] = odds.quantiles(0.5, *USUAL)
        else:
            expected[some] = odds.best()
        absence[some], is_unusual[some] = odds.absence(), odds.judge(observed[some])[1]
    is_settled, is_number = sheet.known[rows, columns], layout.is_number[columns]
    expected = np.where(is_settled, sheet.values[rows, columns], expected)
    low, high = (np.where(is_settled & is_number, expected, end) for end in (low, high))

    is_reading = ~np.isnan(observed) & (~is_number | (layout.options_of(columns, observed) == 0))
    is_outside = np.where(
        is_number, (observed < low) | (observed > high), (observed != expected) & (is_unusual | is_settled)
    )
    # A reading where there should be none. One that is wrong in itself is better told by what it should be.
    is_out_of_place = is_reading & ~(is_outside & is_number) & (absence > _SURELY_ABSENT) & ~is_settled
    expected, low, high = (np.where(is_out_of_place, np.nan, values) for values in (expected, low, high))
    return expected, low, high, np.where(is_reading, is_outside | is_out_of_place, is_unusual)
