"""Keeping the rules that held in every training row, while cells are filled in one after another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.layout import MOST_OPTIONS, Layout
from latentd_runtime.kinds.table.guessing.learned import Lookup, Order, Product, Rule, Sum
from latentd_runtime.kinds.table.guessing.odds import Allowed
from latentd_runtime.kinds.table.guessing.sheet import Sheet

GAP = -1.7e308  # stands for NaN, which equals nothing
_FREE = np.inf
_LARGEST = 1e308


def comparable(values: Array) -> Array:
    return np.where(np.isnan(values), GAP, values)


class _Table:
    """A lookup, ready to be searched."""

    def __init__(self, rule: Lookup, layout: Layout) -> None:
        self.source, self.target = rule.source, rule.target
        keys, values = (comparable(np.array(cells, float)) for cells in (rule.keys, rule.values))
        self._keys, self._values = np.sort(keys), values[np.argsort(keys)]
        options = layout.option_values[layout.option_starts[rule.source] :][: layout.option_counts[rule.source]]
        self.by_option = self.required(options)
        if layout.sharing[rule.source] > 1:
            self.by_option[MOST_OPTIONS - 1] = _FREE
        self.bound = np.flatnonzero(self.by_option != _FREE)

    def required(self, sources: Array) -> Array:
        sources = comparable(sources)
        found = np.minimum(np.searchsorted(self._keys, sources), len(self._keys) - 1)
        return np.where(self._keys[found] == sources, self._values[found], _FREE)

    def contradicted(self, sheet: Sheet, rows: Array, sources: Array) -> Array:
        required, held = self.required(sources), comparable(sheet.values[rows, self.target])
        return np.asarray(sheet.known[rows, self.target] & (required != _FREE) & (required != held))


class Rules:
    def __init__(self, rules: Sequence[Rule], layout: Layout) -> None:
        self._layout = layout
        self._lookups: dict[int, list[_Table]] = defaultdict(list)
        self._orders: dict[int, list[Order]] = defaultdict(list)
        self._formulas: dict[int, list[Sum | Product]] = defaultdict(list)
        for rule in rules:
            if isinstance(rule, Lookup):
                self._lookups[rule.source].append(_Table(rule, layout))
            elif isinstance(rule, Order):
                self._orders[rule.smaller].append(rule)
                self._orders[rule.larger].append(rule)
            else:
                for column in rule.columns:
                    self._formulas[column].append(rule)
        targets = [rule.target for rule in rules if isinstance(rule, Lookup)]
        self.is_ruled = np.isin(np.arange(layout.width), [*self._lookups, *targets, *self._orders, *self._formulas])

    def follow(self, sheet: Sheet, rows: Array, columns: Iterable[int], with_gaps: bool) -> None:
        """Writes into `rows` all that follows from what these columns hold."""
        waiting = [column for column in columns if self.is_ruled[column]]
        while waiting:
            column = waiting.pop(0)
            own = rows[sheet.known[:, column][rows]]
            found = list(self._looked_up(sheet, own, column, with_gaps))
            found += [each for rule in self._formulas.get(column, ()) for each in self._solved(sheet, own, rule)]
            for target, some, values in found:
                if (is_open := ~sheet.known[some, target]).any():
                    sheet.put(some[is_open], np.full(is_open.sum(), target), values[is_open])
                    waiting += [target] * (target not in waiting)

    def allowed(self, sheet: Sheet, rows: Array, column: int) -> Allowed:
        options = np.ones((self._layout.option_counts[column], len(rows)), bool)
        for table in self._lookups.get(column, ()):
            if len(table.bound) and (is_known := sheet.known[:, table.target][rows]).any():
                held = comparable(sheet.values[:, table.target][rows])
                options[table.bound] &= (held == table.by_option[table.bound, None]) | ~is_known
        if column not in self._orders:
            return Allowed(options, None)
        least, most = np.full(len(rows), -_LARGEST), np.full(len(rows), _LARGEST)
        for order in self._orders[column]:
            if order.larger == column:
                least = np.fmax(least, self._from(sheet.readings(rows, order.smaller), column, order.strict))
            else:
                most = np.fmin(most, -self._from(-sheet.readings(rows, order.larger), column, order.strict))
        return Allowed(options, (least, most))

    def contradicted(self, sheet: Sheet, rows: Array, column: int, values: Array) -> Array:
        """Whether these values would call for something else than another cell holds."""
        contradicted = np.zeros(len(rows), bool)
        for table in self._lookups.get(column, ()):
            contradicted |= table.contradicted(sheet, rows, values)
        return contradicted

    def _from(self, bounds: Array, column: int, strict: bool) -> Array:
        """The least values of the column's precision that are not below the bounds or, if strict, are above them."""
        if np.isnan(grid := self._layout.grids[column]):
            return np.nextafter(bounds, np.inf) if strict else bounds
        return np.asarray(np.ceil(bounds * grid + (1e-4 if strict else -1e-4)) / grid + 0.0)

    def _looked_up(self, sheet: Sheet, rows: Array, column: int, with_gaps: bool) -> Iterable[tuple[int, Array, Array]]:
        for table in self._lookups.get(column, ()):
            if not len(own := rows[~sheet.known[:, table.target][rows]]):
                continue
            required = table.required(sheet.values[:, column][own])
            values, is_set = np.where(required == GAP, np.nan, required), required != _FREE
            if not with_gaps:
                is_set &= required != GAP
                if self._layout.is_number[table.target]:
                    is_set &= self._layout.options_of(np.array([table.target]), values) == 0
            yield table.target, own[is_set], values[is_set]

    def _solved(self, sheet: Sheet, rows: Array, rule: Sum | Product) -> Iterable[tuple[int, Array, Array]]:
        """For each of its columns, in the rows where the others are known."""
        rows = rows[(~sheet.known[rows[:, None], rule.columns]).sum(1) == 1]
        terms = np.array([sheet.readings(rows, column) for column in rule.columns])
        for place, column in enumerate(rule.columns if len(rows) else ()):
            others = np.delete(terms, place, 0)
            with np.errstate(all="ignore"):
                if isinstance(rule, Sum):
                    weights = np.delete(rule.weights, place)[:, None]
                    values = (rule.total - (weights * others).sum(0)) / rule.weights[place]
                else:
                    first, second, third = terms[0] * rule.factor, terms[1], terms[2]
                    if rule.divides:
                        values = (third * second / rule.factor, first / third, first / second)[place]
                    else:
                        values = (third / second / rule.factor, third / first, first * second)[place]
                values = self._layout.rounded(np.full(len(rows), column), values)
            yield column, rows[np.isfinite(values)], values[np.isfinite(values)]
