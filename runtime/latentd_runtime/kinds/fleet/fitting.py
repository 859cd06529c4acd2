"""A group's baseline and threshold from its normal rows. Training and `calibrate` both set them this way."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_runtime.calibration import PValues
from latentd_runtime.kinds.fleet.baselines import ADDED_COLUMNS, Baselines, Columns
from latentd_runtime.kinds.fleet.schema import Baseline, Fleet
from latentd_runtime.kinds.table.spellings import short_spellings

FEWEST_ROWS = 12
_FOLDS = 5
_MOST_WHITENED_COLUMNS = 64
_WILD = 10  # times the 99th percentile of the distances from the centre
_CONSTANT_SPREAD = 0.05  # of its value
_LEAST_VARIANCE = 1e-3  # in any direction
_TOP_ROWS = 12  # a threshold is anchored no further out than this many of a group's rows reach
_HALF_TRUST_ROWS = 30


def rows_by_group(codes: Array) -> dict[int, Array]:
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def fit_baseline(columns: Columns, tensor: Array, with_spellings: bool = True) -> Baseline:
    numbers, count = columns.ordinary(tensor), len(tensor)
    present = ~np.isnan(numbers)
    sizes, across = present.sum(0), np.arange(numbers.shape[1])
    # The middle of the middle half is steady.
    ordered = np.sort(numbers, axis=0)
    centres = ordered[sizes // 4, across] / 2 + ordered[3 * sizes // 4, across] / 2
    centres = np.where(sizes > 0, centres, [column.mean for column in columns.numbers.values()])
    gaps = np.where(present, numbers - centres, 0.0)
    widest = np.abs(gaps).max(0)
    reach = _WILD * np.quantile(np.abs(gaps), 0.99, axis=0)
    reach = np.where(reach > 0, reach, np.where(widest > 0, widest, 1.0))
    spreads = reach * np.sqrt(np.square((gaps / reach).clip(-1, 1)).sum(0) / np.maximum(sizes - 1, 1))
    of_fleet = [column.deviation for column in columns.numbers.values()]
    steady = np.where((centres != 0) & (sizes > 0), _CONSTANT_SPREAD * np.abs(centres), of_fleet)
    spreads = np.where(widest > 1e-15 * np.abs(centres), spreads, steady)

    baseline = Baseline(count, centres.tolist(), spreads.tolist())
    if 0 < len(across) <= _MOST_WHITENED_COLUMNS:
        scaled = gaps.clip(-reach, reach) / spreads
        # The fewer rows there are for each column, the more of a correlation is chance.
        added = _LEAST_VARIANCE + 0.1 * len(across) / count + (widest == 0)
        whitening = np.linalg.inv(np.linalg.cholesky(scaled.T @ scaled / count + np.diag(added)))
        baseline.whitening = whitening[np.tril_indices(len(across))].round(4).tolist()
    for index in columns.counted:
        codes, counts = np.unique(np.fmax(tensor[:, index], -1).astype(int), return_counts=True)
        baseline.counts.append(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
    for place in across.tolist() if with_spellings else ():
        baseline.spellings += [(place, *pair) for pair in short_spellings(numbers[:, place], spreads[place]).items()]
    return baseline


def as_if_new(columns: Columns, tensor: Array) -> Array:
    """One group's rows as the graphs take them, each by a baseline that was set without its block of rows."""
    tensor = np.column_stack([tensor[:, :-1], np.zeros(len(tensor))])
    inputs = np.empty((len(tensor), tensor.shape[1] - 1 + ADDED_COLUMNS))
    blocks = _FOLDS * int(np.clip(len(tensor) // (_FOLDS * FEWEST_ROWS), 1, 10))
    folds = np.arange(len(tensor)) * blocks // len(tensor) % _FOLDS
    for own in (folds == fold for fold in range(_FOLDS)):
        others = fit_baseline(columns, tensor[~own], with_spellings=False)
        inputs[own] = Baselines(columns, Fleet({}, others, True), 1).for_graphs(tensor[own])
    return inputs


def set_threshold(baseline: Baseline, scores: Array, fleet: PValues, rate: float) -> None:
    """Lines the group's median and a high quantile up with the fleet's. With few rows it goes only part of the way."""
    count = len(scores)
    share, trust = min(0.25, max(rate, _TOP_ROWS / count)), count / (count + _HALF_TRUST_ROWS)
    middle, top = np.quantile(scores.astype(float), [0.5, 1 - share], method="weibull")
    fleet_middle, fleet_top = fleet.threshold(0.5), fleet.threshold(share)
    stretch = float(np.clip((fleet_top - fleet_middle + 1e-6) / (top - middle + 1e-6), 0.01, 4))
    # Only a step towards more alarms needs caution.
    baseline.stretch = stretch**trust if stretch > 1 else stretch
    baseline.shift = float(fleet_middle - baseline.stretch * middle)
