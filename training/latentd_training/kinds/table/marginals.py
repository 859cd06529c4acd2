"""What maps each sampled number column onto the data's own distribution."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.table.schema import NumberColumn, TableSchema
from latentd_runtime.manifest import Marginal

_QUANTILES = np.concatenate([[0, 0.001, 0.003], np.linspace(0.01, 0.99, 99), [0.997, 0.999, 1]])


def fit_marginals(schema: TableSchema, drawn: Array, real: Array) -> dict[str, Marginal]:
    """Both are tensors as the graphs take them."""
    # Fewer for a wide table, which keeps model.json small.
    quantiles = _QUANTILES if len(schema.columns) <= 100 else np.linspace(0, 1, 21)
    marginals = {}
    for column, *samples in zip(schema.columns, drawn.T, real.T, strict=True):
        if isinstance(column, NumberColumn):
            ours, theirs = (np.sort(values[(values >= column.low) & (values <= column.high)]) for values in samples)
            if len(ours) and len(theirs):
                marginals[column.name] = Marginal(*(_at(values, quantiles) for values in (ours, theirs)))
    return marginals


def _at(ordered: Array, quantiles: Array) -> list[float]:
    values: list[float] = ordered[(quantiles * (len(ordered) - 1)).round().astype(int)].tolist()
    return values
