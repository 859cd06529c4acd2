"""The values that a number column can't have: those past a stated range, and negative ones where there are none."""

from __future__ import annotations

import logging

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd.values import listing, require_name
from latentd_runtime.kinds.table.schema import Limits, NumberColumn, TableSchema
from latentd_training.settings import Settings, parse_range

log = logging.getLogger("latentd")

# A new value is lower than this many before it too rarely to matter beside the false-alarm rate.
_FEWEST_FOR_A_SIGN = 1000


def set_limits(schema: TableSchema, tensor: Array, settings: Settings) -> None:
    stated = _stated(schema, settings)
    for column, values in zip(schema.columns, tensor.T, strict=True):
        if isinstance(column, NumberColumn):
            never_negative = column.low >= 0 and np.count_nonzero(values >= 0) >= _FEWEST_FOR_A_SIGN
            column.limits = stated.get(column.name, (0.0, None) if never_negative else None)


def rows_within_range(schema: TableSchema, tensor: Array, settings: Settings) -> Array:
    """A row that breaks a stated range is not normal, so it must teach the model nothing."""
    within, stated, broken = np.ones(len(tensor), bool), _stated(schema, settings), []
    for column, values in zip(schema.columns, tensor.T, strict=True):
        if isinstance(column, NumberColumn) and column.name in stated:
            floor, ceiling = column.possible
            if (outside := (values < floor) | (values > ceiling)).any():
                within &= ~outside
                broken.append(column.name)
            if outside.mean() > 0.5:
                raise InvalidInput(f"{outside.mean():.0%} of its values are outside its --range", column=column.name)
    if broken:
        log.warning("leaving out %s rows that are outside the --range of %s", f"{(~within).sum():,}", listing(broken))
    return within


def _stated(schema: TableSchema, settings: Settings) -> dict[str, Limits]:
    columns, stated = {column.name: column for column in schema.columns}, {}
    for typed, limits in map(parse_range, settings.range):
        name = require_name(typed, [*columns, *schema.left_out])
        if name in schema.left_out and schema.left_out[name] == "ignored":
            continue
        if not isinstance(columns.get(name), NumberColumn):
            raise InvalidInput("--range is for a column that is read as numbers; --numeric makes it one", column=name)
        stated[name] = limits
    return stated
