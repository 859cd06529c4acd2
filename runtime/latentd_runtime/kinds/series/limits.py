"""How far normal rows go, from rows that the graph was not fitted to."""

from __future__ import annotations

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.calibration import fit_calibration
from latentd_runtime.kinds.series.layout import PLANES, TERMS, Layout
from latentd_runtime.kinds.series.learned import Limits

_FEWEST_ROWS = 20
_LEVEL_SHARES = 0.002, 0.05, 0.95, 0.998
_LEAST_RANGE = 0.05


def long_levels(windows: Array) -> Array:
    return windows[:, PLANES.index("long level") - len(PLANES)]


def reaching(known: Array, rows: int) -> Array:
    """Which rows have so much past; all, if hardly any has."""
    enough: Array = known >= rows
    return enough | (np.count_nonzero(enough) < _FEWEST_ROWS)


def fit_limits(layout: Layout, terms: Array, known: Array, levels: Array, levels_known: Array, rate: float) -> Limits:
    """The long `levels` may be of other rows than the `terms`, since nothing is fitted to them."""
    if len(terms) < _FEWEST_ROWS:
        raise InvalidInput(f"a series needs at least {_FEWEST_ROWS} rows to calibrate on, and got {len(terms)}")
    stage_of = np.array([term.stage for term in TERMS])
    # A young series has fewer terms, and so lower scores. Each of its stages gets a threshold of its own.
    calibrations = [
        fit_calibration(terms[reaching(known, rows)][:, stage_of <= stage].sum(1), rate)
        for stage, rows in enumerate(layout.stages)
    ]
    quantiles = np.quantile(levels[reaching(levels_known, layout.quarter)].astype(np.float64), _LEVEL_SHARES, axis=0)
    slack = np.maximum(_LEAST_RANGE - (quantiles[2] - quantiles[1]), 0) / 2
    return Limits(calibrations, terms.max(0).tolist(), (quantiles + np.outer([-1, -1, 1, 1], slack)).tolist())
