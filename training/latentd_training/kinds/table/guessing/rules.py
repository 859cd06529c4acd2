"""Finding the rules that hold in every row, and that chance would not have kept."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.layout import is_reading
from latentd_runtime.kinds.table.guessing.learned import Lookup, Order, Product, Rule, Sum
from latentd_runtime.kinds.table.guessing.rules import GAP, comparable
from latentd_runtime.kinds.table.schema import ColumnSchema, NumberColumn

MOST_COLUMNS = 128  # pairs of more would take too long
_MOST_FACTORS = 32
_EVIDENCE = 15.0  # nats against chance
_CROWD = 10  # rows; fewer could be told by their rules
_SPIKE = 0.02
_FEW_EXCEPTIONS = 2
_MOST_NUMBER_KEYS = 1000
_FEWEST_SPARE_ROWS = 30


def find_rules(columns: Sequence[ColumnSchema], tensor: Array) -> list[Rule]:
    if len(columns) > MOST_COLUMNS:
        return []
    numbers = {
        index: np.where(is_reading(column, tensor[:, index]), tensor[:, index], np.nan)
        for index, column in enumerate(columns)
        if isinstance(column, NumberColumn) and column.low < column.high and max(-column.low, column.high) < 1e100
    }
    steps = {index: _step(columns[index], values) for index, values in numbers.items()}
    formulas: list[Sum | Product] = list(_sums(numbers, steps))
    formulas += _products(numbers, steps, {rule.columns[-1] for rule in formulas})
    return [*_lookups(columns, comparable(tensor)), *_orders(numbers), *formulas]


def drawing_order(columns: Sequence[ColumnSchema], tensor: Array, rules: Sequence[Rule]) -> list[int]:
    """What settles other columns comes first, and what is worked out from others last."""
    places = [float(isinstance(column, NumberColumn)) for column in columns]
    for rule in rules:
        if isinstance(rule, Lookup) and len(rule.keys) >= max(3, 0.9 * len(np.unique(tensor[:, rule.source]))):
            places[rule.source] = min(places[rule.source], -len(rule.keys))
    for position, rule in enumerate(rules):
        if isinstance(rule, Sum | Product):
            places[rule.columns[-1]] = 2 + position
    return sorted(range(len(columns)), key=places.__getitem__)


def _step(column: ColumnSchema, values: Array) -> float:
    """How far rounding may have moved a value, twice over."""
    decimals = getattr(column, "decimals", None)
    return 4e-7 * float(np.nanmax(np.abs(values))) if decimals is None else 10.0**-decimals


def _lookups(columns: Sequence[ColumnSchema], cells: Array) -> Iterator[Lookup]:
    by_column = np.ascontiguousarray(cells.T)
    distinct = [np.unique(values, return_inverse=True, return_counts=True) for values in by_column]
    codes = np.array([inverse for _, inverse, _ in distinct], np.int32)
    rarity = np.array([-np.log(counts / len(cells))[inverse] for _, inverse, counts in distinct], np.float32)
    for source, (keys, inverse, counts) in enumerate(distinct):
        is_number = isinstance(columns[source], NumberColumn)
        has_few = len(keys) <= (min(_MOST_NUMBER_KEYS, len(cells) / 5) if is_number else len(cells) / 2)
        is_common = counts >= max(_CROWD, _SPIKE * len(cells) * is_number)
        if len(keys) < 2 or not (has_few or is_common.any()):
            continue
        order, starts = np.argsort(inverse, kind="stable"), np.cumsum(counts) - counts
        grouped, firsts = codes[:, order], order[starts]
        is_fixed = np.minimum.reduceat(grouped, starts, 1) == np.maximum.reduceat(grouped, starts, 1)
        evidence = rarity[:, firsts] * (counts - 1)
        is_whole = is_fixed.all(1) & (evidence.sum(1) > 2 * _EVIDENCE) & has_few
        if is_number:  # where nearly all numbers give one value, only the exceptions are a rule
            is_whole &= [len(keys) - np.bincount(own).max() > _FEW_EXCEPTIONS for own in codes[:, firsts]]
        kept = is_whole[:, None] | (is_fixed & is_common & (evidence > _EVIDENCE))
        kept[source] = False
        # A rare key that told most of its row would put that row into the model.
        kept &= (counts >= _CROWD) | (2 * kept.sum(0) < len(columns))
        for target in np.flatnonzero(kept.any(1)).tolist():
            own = kept[target]
            yield Lookup(source, target, _listed(keys[own]), _listed(by_column[target, firsts[own]]))


def _listed(values: Array) -> list[float | None]:
    return [None if value == GAP else value for value in values.tolist()]


def _orders(numbers: dict[int, Array]) -> Iterator[Order]:
    for (smaller, low), (larger, high) in itertools.permutations(numbers.items(), 2):
        if (low[:64] > high[:64]).any() or (low > high).any():
            continue
        are_both = ~np.isnan(low + high)
        low, high = low[are_both], high[are_both]
        # How many rows would break it, were the two columns shuffled apart.
        above, level = (
            np.searchsorted(np.sort(high), low, side).sum() / max(1, len(low)) for side in ("left", "right")
        )
        strict = not (low == high).any()
        if (level if strict else above) > _EVIDENCE / 3:
            yield Order(smaller, larger, strict)


def _sums(numbers: dict[int, Array], steps: dict[int, float]) -> Iterator[Sum]:
    """Each column is regressed on the smaller ones, so a total is explained by its parts."""
    parts: list[int] = []
    for index in sorted(numbers, key=lambda index: float(np.nanmean(np.abs(numbers[index])))):
        if rule := _sum_of(parts, index, numbers, steps[index]):
            yield rule
        elif np.isnan(numbers[index]).mean() < 0.3:
            parts.append(index)


def _sum_of(parts: list[int], index: int, numbers: dict[int, Array], step: float) -> Sum | None:
    rows: slice = slice(0, 4 * len(parts) + 200)  # a first look, which rules out nearly all and names the terms
    for _ in range(2):
        table = np.array([numbers[column][rows] for column in (*parts, index)]).T
        table = table[~np.isnan(table).any(1)]
        if not parts or len(table) < len(parts) + _FEWEST_SPARE_ROWS or table[:, -1].std() < 5 * step:
            return None
        centred = table - table.mean(0)
        spreads = centred.std(0) + 1e-300
        weights = np.linalg.lstsq(centred[:, :-1] / spreads[:-1], centred[:, -1], rcond=None)[0] / spreads[:-1]
        if np.abs(centred[:, :-1] @ weights - centred[:, -1]).max() > step:
            return None
        matters = np.abs(weights) * np.abs(centred[:, :-1]).max(0) > step
        if rows.stop is not None:
            parts, rows = [part for part, keep in zip(parts, matters, strict=True) if keep], slice(None)
    # The shortest weights that fit are the true ones, such as 1.8 and 32.
    for digits in (1, 2, 3, 4, 6, 15):
        short = np.array([float(f"{weight:.{digits}g}") for weight in weights])
        rests = table[:, :-1] @ short - table[:, -1]
        if np.ptp(rests) <= 1.01 * step:
            middle = float(rests.max() + rests.min()) / 2
            totals = (float(round(middle)), round(middle, 2), middle)
            total = next(total for total in totals if np.abs(rests - total).max() <= 0.51 * step)
            return Sum([*parts, index], [*short.tolist(), -1.0], total)
    return None


def _products(numbers: dict[int, Array], steps: dict[int, float], taken: set[int]) -> Iterator[Product]:
    """Columns that are another times or over a third, and times a power of ten, as a percentage is."""
    if not 3 <= len(numbers) <= _MOST_FACTORS:
        return
    indexes, table = list(numbers), np.array(list(numbers.values()))
    room = 0.51 * np.array(list(steps.values()))
    found: set[frozenset[int]] = set()
    varies = np.nanstd(table, axis=1) > 10 * room
    for divides, (first, second) in itertools.product((False, True), itertools.permutations(range(len(table)), 2)):
        if first > second and not divides:
            continue
        with np.errstate(all="ignore"):
            made = table[first] / table[second] if divides else table[first] * table[second]
            if len(some := np.flatnonzero(np.isfinite(made) & (made != 0))[:_FEWEST_SPARE_ROWS]) < _FEWEST_SPARE_ROWS:
                continue
            factors = 10 ** np.log10(np.nansum(np.abs(table[:, some]), 1) / np.abs(made[some]).sum()).round()
            misses = np.abs(table[:, some] - factors[:, None] * made[some]) > room[:, None]
        for result in np.flatnonzero(~misses.any(1) & varies & (factors > 0)).tolist():
            columns, factor = [indexes[place] for place in (first, second, result)], float(factors[result])
            errors = np.abs(table[result] - factor * made)
            errors = errors[np.isfinite(errors)]
            is_new = len(set(columns)) == 3 and columns[2] not in taken
            if (
                is_new
                and frozenset(columns) not in found
                and len(errors) >= _FEWEST_SPARE_ROWS
                and errors.max() <= room[result]
            ):
                taken.add(columns[2])
                found.add(frozenset(columns))
                yield Product(columns, factor, divides)
