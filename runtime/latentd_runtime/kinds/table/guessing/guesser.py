"""Completing a sheet. Each method is a generator, which yields the graph's input and is sent its output."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TypeAlias, TypeVar

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.layout import Layout
from latentd_runtime.kinds.table.guessing.learned import Guessing
from latentd_runtime.kinds.table.guessing.odds import Odds, alike
from latentd_runtime.kinds.table.guessing.rules import Rules
from latentd_runtime.kinds.table.guessing.sheet import Sheet

T = TypeVar("T")
Steps: TypeAlias = Generator[Array, Array, T]
# Values for cells, from their odds, rows and columns, and the number of the attempt.
Choose: TypeAlias = Callable[[Odds, Array, Array, int], Array]

MOST_STEPS = 64  # a wider table's columns are drawn several at a time
_ATTEMPTS = 6
_GOLDEN = 0.6180339887  # steps of this spread a draw's further attempts evenly


def noise_for(seed: int, offset: int, count: int, width: int, attempt: int = 0) -> Array:
    """Each row takes the same number of draws, so the generator can jump to any of them."""
    bits = np.random.PCG64(seed).jumped(1 + attempt)  # away from the draws of the latent space
    bits.advance(offset * width * 3)
    return np.random.Generator(bits).random((count, width, 3))


class Guesser:
    def __init__(self, layout: Layout, learned: Guessing) -> None:
        self.layout, self.rules = layout, Rules(learned.rules, layout)
        self._order = order = np.array(learned.order)
        # The first columns say the most about the rest, so the groups start small.
        ends = np.geomspace(1, len(order), MOST_STEPS) if len(order) > MOST_STEPS else np.arange(len(order))
        self._groups = [group for group in np.split(order, np.unique(ends.astype(int))) if len(group)]

    def guess(self, sheet: Sheet, wanted: Array) -> Steps[None]:
        """Gives each wanted cell its best guess, in one pass."""
        self.rules.follow(sheet, np.flatnonzero(wanted.any(1)), np.flatnonzero(self.rules.is_ruled), with_gaps=False)
        # A category's likeliest value says more of a number than that number's median says of the category.
        order = self._order[np.argsort(self.layout.is_number[self._order], kind="stable")]
        yield from self._settle(sheet, wanted, order, lambda odds, *_: odds.best(), with_gaps=False, attempts=1)

    def draw(self, sheet: Sheet, wanted: Array, noise: Array, with_gaps: bool) -> Steps[None]:
        """Draws the wanted cells, each given all that were drawn before it."""

        def choose(odds: Odds, rows: Array, columns: Array, attempt: int) -> Array:
            uniform = noise[rows, columns].T
            return odds.draw((uniform + attempt * _GOLDEN) % 1 if attempt else uniform, with_gaps)

        self.rules.follow(sheet, np.flatnonzero(wanted.any(1)), np.flatnonzero(self.rules.is_ruled), with_gaps)
        for group in self._groups:
            yield from self._settle(sheet, wanted, group, choose, with_gaps, _ATTEMPTS)

    def accept(self, sheet: Sheet, proposed: Array) -> None:
        """Writes the proposed cells, but for those that are known already or would break a rule."""
        layout, rules, is_ruled = self.layout, self.rules, self.rules.is_ruled
        rules.follow(sheet, np.arange(len(proposed)), np.flatnonzero(is_ruled), with_gaps=True)
        for column in self._order[is_ruled[self._order]].tolist():
            rows = np.flatnonzero(~sheet.known[:, column])
            values, columns = proposed[rows, column], np.full(len(rows), column)
            allowed, options = rules.allowed(sheet, rows, column), layout.options_of(columns, values)
            breaks = ~allowed.options[options, np.arange(len(rows))] | rules.contradicted(sheet, rows, column, values)
            if allowed.bounds:
                breaks |= (options == 0) & ((values < allowed.bounds[0]) | (values > allowed.bounds[1]))
            sheet.put(rows[~breaks], columns[~breaks], values[~breaks])
            rules.follow(sheet, rows[~breaks], [column], with_gaps=True)
        rows, columns = np.nonzero((~sheet.known & ~is_ruled)[:, : proposed.shape[1]])
        sheet.put(rows, columns, proposed[rows, columns])

    def odds(self, sheet: Sheet, output: Array, rows: Array, columns: Array) -> Iterator[tuple[Array, Odds]]:
        """For runs of these cells: their indexes, and their odds within the rules."""
        ruled = np.where(self.rules.is_ruled[columns], columns, -1)
        for column in np.unique(ruled).tolist():
            own = np.flatnonzero(ruled == column)
            for run in alike(self.layout, columns[own]):
                cells = own[run]
                allowed = None if column < 0 else self.rules.allowed(sheet, rows[cells], column)
                yield cells, Odds(self.layout, output, rows[cells], columns[cells], allowed)

    def _settle(
        self, sheet: Sheet, wanted: Array, columns: Array, choose: Choose, with_gaps: bool, attempts: int
    ) -> Steps[None]:
        is_open = wanted[:, columns] & ~sheet.known[:, columns]
        rows = np.flatnonzero(is_open.any(1))
        if not len(rows):
            return
        output = yield sheet.cells[rows]
        is_ruled = self.rules.is_ruled[columns]
        for column in columns[is_ruled & is_open.any(0)].tolist():
            places = np.flatnonzero(wanted[rows, column] & ~sheet.known[rows, column])
            for cells in alike(self.layout, np.full(len(places), column)):
                self._within_rules(sheet, output, places[cells], rows[places[cells]], column, choose, attempts)
            self.rules.follow(sheet, rows[places], [column], with_gaps)
        free = columns[~is_ruled]
        places, which = np.nonzero((wanted[:, free] & ~sheet.known[:, free])[rows])
        for cells in alike(self.layout, free[which]):
            own, theirs = rows[places[cells]], free[which[cells]]
            sheet.put(own, theirs, choose(Odds(self.layout, output, places[cells], theirs), own, theirs, 0))

    def _within_rules(
        self, sheet: Sheet, output: Array, places: Array, rows: Array, column: int, choose: Choose, attempts: int
    ) -> None:
        """An option can be ruled out beforehand. A single number can't, so it is drawn again."""
        values, left = np.empty(len(rows)), np.arange(len(rows))
        for attempt in range(attempts):
            own, columns = rows[left], np.full(len(left), column)
            odds = Odds(self.layout, output, places[left], columns, self.rules.allowed(sheet, own, column))
            values[left] = choose(odds, own, columns, attempt)
            left = left[self.rules.contradicted(sheet, own, column, values[left])]
            if not len(left):
                break
        sheet.put(rows, np.full(len(rows), column), values)
