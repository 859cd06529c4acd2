"""Putting each group's rows on one scale.

The graphs take the columns but the group, with each number in its group's spreads from its group's centre. Three more
follow: the row's distance from its group's baseline, and the stretch and the shift of its score.
"""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.fleet.schema import Fleet, FleetSchema
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, NumberColumn

ADDED_COLUMNS = 3
NO_GROUP = -1
FARTHEST = 1e8  # an ordinary number is cut off here, and an impossible one is put past it
SPECIAL = 1e10  # the first special value is this, the second twice this, and so on
MOST_COUNTED_CATEGORIES = 128
UNKNOWN_GROUP_SHIFT = 1e3
_CATEGORY_WEIGHT = 3.0
_UNSEEN_COUNT = 0.05
_VALUES_AT_ONCE = 2**20


class Columns:
    """Where a fleet's tensor has what."""

    def __init__(self, schema: FleetSchema) -> None:
        columns = list(enumerate(schema.columns[:-1]))
        self.numbers = {index: column for index, column in columns if isinstance(column, NumberColumn)}
        self.counted = {
            index: len(column.categories)
            for index, column in columns
            if isinstance(column, CategoryColumn) and len(column.categories) <= MOST_COUNTED_CATEGORIES
        }
        self.at = np.array(list(self.numbers), np.intp)
        self.floors, self.ceilings = np.reshape([column.possible for column in self.numbers.values()], (-1, 2)).T
        self.specials = [
            (place, value, SPECIAL * rank)
            for place, column in enumerate(self.numbers.values())
            for rank, value in enumerate(column.specials, 1)
        ]

    def ordinary(self, tensor: Array) -> Array:
        """The number columns, with NaN for a special value too."""
        numbers = tensor[:, self.at]
        for place, value, _ in self.specials:
            numbers[np.abs(numbers[:, place] - value) <= 1e-7 * abs(value), place] = np.nan
        return numbers


def group_codes(tensor: Array) -> Array:
    """As `Fleet.baselines` has them, and below those for an unseen group."""
    groups = tensor[:, -1]
    return np.where(np.isnan(groups), NO_GROUP, np.where(groups == UNSEEN, NO_GROUP - 1, groups)).astype(np.intp)


class Baselines:
    def __init__(self, columns: Columns, fleet: Fleet, groups: int) -> None:
        self._columns, self._expects_new = columns, fleet.expects_new_groups
        each = [*fleet.baselines.values(), fleet.others]
        self._places = np.full(groups + 2, len(each) - 1)  # by code, so negative ones are at the end
        self._places[list(fleet.baselines)] = np.arange(len(each) - 1)
        self._centres, self._spreads = np.array([own.centres for own in each]), np.array([own.spreads for own in each])
        self._adjustments = np.array([(own.stretch, own.shift) for own in each])
        self._whitening, width = None, len(columns.at)
        if fleet.others.whitening:
            self._whitening = np.zeros((len(each), width, width))
            self._whitening[:, *np.tril_indices(width)] = [own.whitening for own in each]
        self._surprises = [
            np.array([_surprises(own.counts[place], own.rows, size) for own in each])
            for place, size in enumerate(columns.counted.values())
        ]
        # A complex number holds a baseline's place and a value, so that one search finds both.
        spellings: dict[int, dict[complex, float]] = {}
        for place, own in enumerate(each):
            for column, short, usual in own.spellings:
                spellings.setdefault(column, {})[complex(place, short)] = usual
        self._spellings = {
            column: (keys := np.sort(list(found)), np.array([found[key] for key in keys]))
            for column, found in spellings.items()
        }

    def is_unknown(self, tensor: Array) -> Array:
        codes = group_codes(tensor)
        unknown: Array = (codes < 0) & (self._places[codes] == len(self._centres) - 1) & (not self._expects_new)
        return unknown

    def for_graphs(self, tensor: Array) -> Array:
        columns, places = self._columns, self._places[group_codes(tensor)]
        numbers = columns.ordinary(tensor)
        for column, (shorts, usuals) in self._spellings.items():
            keys = places + 1j * numbers[:, column]
            found = np.searchsorted(shorts, keys).clip(max=len(shorts) - 1)
            numbers[:, column] = np.where(shorts[found] == keys, usuals[found], numbers[:, column])
        with np.errstate(over="ignore"):
            scaled = ((numbers - self._centres[places]) / self._spreads[places]).clip(-FARTHEST, FARTHEST)
        distances = self._distances(np.nan_to_num(scaled), tensor, places)
        scaled[numbers < columns.floors], scaled[numbers > columns.ceilings] = -2 * FARTHEST, 2 * FARTHEST
        for place, value, stand_in in columns.specials:
            scaled[np.abs(tensor[:, columns.at[place]] - value) <= 1e-7 * abs(value), place] = stand_in
        inputs = np.column_stack([tensor[:, :-1], distances, self._adjustments[places]])
        inputs[:, columns.at] = scaled
        inputs[self.is_unknown(tensor), -1] = UNKNOWN_GROUP_SHIFT
        return inputs

    def from_graphs(self, decoded: Array, groups: Array) -> Array:
        """In the units of these groups, which become the last column."""
        columns, tensor = self._columns, np.column_stack([decoded, groups])
        places, scaled = self._places[group_codes(tensor)], decoded[:, columns.at]
        numbers = (scaled * self._spreads[places] + self._centres[places]).clip(columns.floors, columns.ceilings)
        for place, value, stand_in in columns.specials:
            numbers[scaled[:, place] == stand_in, place] = value
        tensor[:, columns.at] = numbers
        return tensor

    def _distances(self, scaled: Array, tensor: Array, places: Array) -> Array:
        """Mahalanobis's, so that each group has its own correlations, and more for a category that is rare in it."""
        squared, step = np.square(scaled).sum(1), max(1, _VALUES_AT_ONCE // (1 + scaled.shape[1] ** 2))
        if self._whitening is not None:
            for some in (slice(start, start + step) for start in range(0, len(scaled), step)):
                squared[some] = np.square(np.einsum("nij,nj->ni", self._whitening[places[some]], scaled[some])).sum(1)
        for index, surprises in zip(self._columns.counted, self._surprises, strict=True):
            squared += surprises[places, np.fmax(tensor[:, index], -1).astype(np.intp)]
        distances: Array = np.sqrt(squared)
        return distances


def _surprises(counts: dict[int, int], rows: int, size: int) -> Array:
    """The last is for a gap or an unseen category."""
    seen = np.full(size + 1, _UNSEEN_COUNT)
    seen[list(counts)] += list(counts.values())
    surprises: Array = _CATEGORY_WEIGHT * np.log((rows + 1) / seen)
    return surprises
