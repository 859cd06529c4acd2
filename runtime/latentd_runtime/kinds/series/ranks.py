"""P-values that hold under drift: a row is rare only if it is so among its own series' recent rows too."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.past import RANKED_ROWS

# An earlier row that is just below counts in part, so that rounding can't move a p-value by a whole rank.
_NOTHING, _RAMP = np.float32(0), np.float32(1 / 64)
# Far beyond the calibration, a row must pass earlier ones by a margin. A slow decline passes them all by a hair.
_HIGH, _CREEP = np.float32(4.6), np.float32(0.05)
_AT_ONCE = 64
_LATELY_ROWS = 256  # a score that creeps up passes most older ones, so it is also ranked among just these
# A calibration on a few stretches of rows is rough. As a series' own past grows, it gives way by up to this factor.
_DOUBT = 4
_SMALLEST_P = np.finfo(np.float64).tiny


def among_earlier(surprises: Array, earlier: Array, ranked: Array) -> Array:
    """`earlier` has one more axis. Only its last `ranked` entries are rows; those before are negative."""
    counts = np.empty((*surprises.shape, RANKED_ROWS // _LATELY_ROWS))
    bars = surprises - _RAMP - _CREEP * np.maximum(surprises - _HIGH, 0)
    for start in range(0, surprises.shape[-1], _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        passing = np.subtract(earlier[..., part, :], bars[..., part, None], order="C")
        passing.clip(_NOTHING, _RAMP, out=passing)
        counts[..., part, :] = np.add.reduce(passing.reshape(*passing.shape[:-1], -1, _LATELY_ROWS), -1) / _RAMP
    as_high, known, exact = np.add.reduce(counts, -1), np.minimum(ranked, RANKED_ROWS), surprises.astype(np.float64)
    p_values: Array = np.maximum((as_high + 1) / (known + 1), counts[..., -1] / _LATELY_ROWS)
    if np.count_nonzero(top := as_high == 0):  # surprises are exponential, so the tail past the highest is known
        p_values[top] *= np.exp(np.minimum(np.maximum(earlier[top].max(-1), 0) - bars[top].astype(np.float64), 0))
    calibrated = np.exp(-exact) / (1 + (_DOUBT - 1) / RANKED_ROWS * known)
    return np.minimum(np.maximum(np.maximum(p_values, calibrated), _SMALLEST_P), 1)


def trailing(tape: Array, length: int) -> Array:
    """From [groups, length + rows] to [groups, rows, length]: the entries before each row."""
    shape = len(tape), tape.shape[1] - length, length
    return np.ndarray(shape, tape.dtype, tape.data, strides=(*tape.strides, tape.itemsize))
