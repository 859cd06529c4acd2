"""Rows and their recent past to the graph's windows.

Arrays here are [groups, rows, readings], and begin with one window of earlier rows. Sums are taken by halves, so
that a row's numbers are the same to the last bit wherever a call begins.
"""

from __future__ import annotations

import functools

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.layout import PLANES, SHORT, Layout

_VALUES, _LEVELS, _MOVES = range(3)


@functools.lru_cache(maxsize=16)
def _sources(layout: Layout) -> tuple[Array, Array, Array]:
    """For each bin and plane: which array of sums it is in, how many rows ago it ends, and 1 / its width."""
    places = [
        (_VALUES, span // count, span // count * index)
        for span, count in zip(layout.spans, layout.bins, strict=True)
        for index in range(count)
    ]
    places += [(_LEVELS, 1, 0), (_LEVELS, SHORT, 0), (_LEVELS, layout.quarter, 0), (_MOVES, layout.quarter, 0)]
    places += [(_VALUES, 1, 0)] * 2  # the last two planes are no means
    kinds, widths, lags = np.array(places).T
    return 3 * np.log2(widths).astype(int) + kinds, lags, np.repeat(1 / widths, layout.readings).astype(np.float32)


def make_windows(layout: Layout, values: Array, season: Array, levels: Array, stillness: Array) -> tuple[Array, Array]:
    """The new rows' windows, and the long level of every row. `levels` are the values less their season."""
    groups, length, readings = values.shape
    # Sums of the last 1, 2, 4 and more rows. Those of the first rows are incomplete, and never used.
    sums = np.zeros((groups, layout.quarter.bit_length(), 3, length, readings), np.float32)
    sums[:, 0, _VALUES], sums[:, 0, _LEVELS], sums[:, 0, _MOVES, 1:] = (
        values,
        levels,
        np.abs(values[:, 1:] - values[:, :-1]),
    )
    for level in range(1, sums.shape[1]):
        half, narrow = 1 << (level - 1), sums[:, level - 1]
        np.add(narrow[:, :, half:], narrow[:, :, :-half], out=sums[:, level, :, half:])
    arrays, lags, shares = _sources(layout)
    ends = np.arange(layout.window, length)[:, None] + (arrays * length - lags)
    windows = sums.reshape(groups, -1, readings).take(ends, axis=1)
    flat = windows.reshape(-1, len(shares))
    flat *= shares
    windows[:, :, -2], windows[:, :, -1] = season[:, layout.window :], stillness
    return windows.reshape(-1, *windows.shape[2:]), sums[:, -1, _LEVELS] / np.float32(layout.quarter)


def lone_windows(layout: Layout, values: Array, season: Array, levels: Array) -> Array:
    """For [rows, readings] that have no past."""
    windows = np.zeros((len(values), sum(layout.bins) + len(PLANES), layout.readings), np.float32)
    planes = windows[:, -len(PLANES) :]
    windows[:, 0], planes[:, PLANES.index("level")], planes[:, PLANES.index("season")] = values, levels, season
    return windows
