"""Rows and their recent past to the graph's windows.

Arrays here are [groups, rows, readings], and begin with one window of earlier rows. Means are taken by halves, so
that a row's numbers are the same to the last bit wherever a call begins.
"""

from __future__ import annotations

import functools

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.layout import PLANES, SHORT, Layout

_HALF = np.float32(0.5)


def _trailing_means(values: Array, widest: int) -> Array:
    """[groups, widths, rows, readings], for the widths 1, 2, 4 and so on. The first rows of each are not means."""
    means = np.empty((len(values), widest.bit_length(), *values.shape[1:]), np.float32)
    means[:, 0] = values
    for level in range(1, means.shape[1]):
        half, narrow, wide = 1 << (level - 1), means[:, level - 1], means[:, level]
        wide[:, :half] = 0
        np.add(narrow[:, half:], narrow[:, :-half], out=wide[:, half:])
        wide *= _HALF
    return means


@functools.lru_cache(maxsize=16)
def _places(layout: Layout) -> tuple[Array, Array]:
    """For each bin, its width's level among the means, and how many rows ago it ends. Planes get any place."""
    widths = [
        (span // count, index) for span, count in zip(layout.spans, layout.bins, strict=True) for index in range(count)
    ]
    places = np.array([(width.bit_length() - 1, width * index) for width, index in widths] + [(0, 0)] * len(PLANES))
    return places[:, 0], places[:, 1]


def make_windows(layout: Layout, values: Array, season: Array, levels: Array, stillness: Array) -> tuple[Array, Array]:
    """The new rows' windows, and the long level of every row. `levels` are the values less their season."""
    groups, length, _ = values.shape
    past, (level_of, lag_of) = layout.window, _places(layout)
    means = _trailing_means(values, layout.window // layout.bins[-1])
    ends = np.arange(past, length)[:, None] + (level_of * length - lag_of)
    windows = means.reshape(groups, -1, layout.readings).take(ends, axis=1)

    level_means = _trailing_means(levels, layout.quarter)
    recent = values[:, past - layout.quarter :]
    movement = _trailing_means(np.abs(recent[:, 1:] - recent[:, :-1]), layout.quarter)[:, -1]
    planes = (
        levels[:, past:],
        level_means[:, SHORT.bit_length() - 1, past:],
        level_means[:, -1, past:],
        movement[:, layout.quarter - 1 :],
        season[:, past:],
        stillness,
    )
    for index, plane in enumerate(planes, -len(planes)):
        windows[:, :, index] = plane
    return windows.reshape(-1, *windows.shape[2:]), level_means[:, -1]


def lone_windows(layout: Layout, values: Array, season: Array, levels: Array) -> Array:
    """For [rows, readings] that have no past."""
    windows = np.zeros((len(values), sum(layout.bins) + len(PLANES), layout.readings), np.float32)
    planes = windows[:, -len(PLANES) :]
    windows[:, 0], planes[:, PLANES.index("level")], planes[:, PLANES.index("season")] = values, levels, season
    return windows
