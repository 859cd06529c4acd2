"""A heat map's hot regions, as boxes in an image's own pixels."""

from __future__ import annotations

import numpy as np

from latentd.results import Box
from latentd.rows import Array

MOST_BOXES = 8
_SIDE = 64  # maps are resampled to this, so that an edge may fall inside a patch and the cost is bounded
_LESSER_PEAK = 0.6  # of the way from the map's median to its highest peak


def boxes_of(heat: Array, height: int, width: int) -> list[Box]:
    """The hottest first. A region ends halfway down from its peak, and all but the first must reach a heat of 1."""
    from PIL import Image

    size = min(_SIDE, width), min(_SIDE, height)
    heat = np.asarray(Image.fromarray(np.nan_to_num(heat).clip(0, 1e30)).resize(size, Image.Resampling.BILINEAR))
    median, top = float(np.median(heat)), float(heat.max())
    least = min(top, max(1.0, median + _LESSER_PEAK * (top - median)))
    taken, boxes = np.zeros(heat.shape, bool), []
    for _ in range(MOST_BOXES):
        left_over = np.where(taken, -1, heat)
        peak = int(left_over.argmax())
        if left_over.flat[peak] < least:
            break
        region = _connected(heat >= (median + heat.flat[peak]) / 2, peak)
        if not (region & taken).any():  # or it is the shoulder of a higher peak
            left, right = _span(region, width)
            upper, lower = _span(region.T, height)
            boxes.append(Box(left, upper, right, lower))
        taken |= region
    return boxes


def _connected(hot: Array, start: int) -> Array:
    region, count = np.zeros(hot.shape, bool), 0
    region.flat[start] = True
    while count < (count := int(np.count_nonzero(region))):
        for view in (region, region.T):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
        region &= hot
    return region


def _span(region: Array, pixels: int) -> tuple[int, int]:
    cells, count = np.flatnonzero(region.any(0)).tolist(), region.shape[1]
    return cells[0] * pixels // count, -(-(cells[-1] + 1) * pixels // count)
