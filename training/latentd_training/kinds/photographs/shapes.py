"""The outlines of made-up flaws: spots, lines and regions."""

from __future__ import annotations

import functools

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from latentd.rows import Array

SIDE = 64  # pixels
_SMALL, _REGIONS = 1100, 400
_FINE = 3  # they are drawn this much larger, for soft edges and for lines thinner than a pixel


@functools.cache
def shapes() -> tuple[Tensor, Tensor]:
    """Small ones and regions, as [N, 1, SIDE, SIDE] between 0 and 1. They are the same for every seed."""
    generator, masks = np.random.default_rng(0), []
    for shape in [_spot, _line] * (_SMALL // 2) + [_region] * _REGIONS:
        canvas = Image.new("L", (SIDE * _FINE, SIDE * _FINE))
        shape(ImageDraw.Draw(canvas), SIDE * _FINE * generator.random(2), generator)
        masks.append(np.asarray(canvas.reduce(_FINE).filter(ImageFilter.GaussianBlur(generator.uniform(0, 0.8)))))
    drawn = torch.from_numpy(np.stack(masks))[:, None] / 255
    return drawn[:_SMALL], drawn[_SMALL:]


def _unit(angles: Array | float) -> Array:
    return np.stack([np.cos(angles), np.sin(angles)], -1)


def _blob(draw: ImageDraw.ImageDraw, centre: Array, radii: Array, generator: np.random.Generator) -> None:
    corners = _unit(np.sort(generator.uniform(0, 2 * np.pi, 10))) * radii * generator.uniform(0.7, 1.3, (10, 1))
    turned = corners @ _unit(generator.uniform(0, np.pi) + np.array([0, np.pi / 2]))
    draw.polygon((centre + _FINE * turned).ravel().tolist(), 255)


def _spot(draw: ImageDraw.ImageDraw, centre: Array, generator: np.random.Generator) -> None:
    _blob(draw, centre, np.exp(generator.uniform(0.8, 2.5) + generator.normal(0, 0.3, 2)), generator)


def _region(draw: ImageDraw.ImageDraw, centre: Array, generator: np.random.Generator) -> None:
    radii = np.exp(generator.uniform(2.7, 4.3, 2))
    _blob(draw, centre + _FINE * radii.min() / 2 * _unit(generator.uniform(0, 2 * np.pi)), radii, generator)


def _line(draw: ImageDraw.ImageDraw, centre: Array, generator: np.random.Generator) -> None:
    """Parts mostly lie square to the camera, so lines along their grain or their edges get more than their share."""
    is_square, is_straight = generator.random(2) < (0.3, 0.4)
    heading = generator.integers(4) * np.pi / 2 + generator.normal(0, 0.1) if is_square else generator.uniform(0, np.pi)
    angles = heading + generator.normal(0, 0 if is_straight else generator.uniform(0, 0.6), generator.integers(4, 20))
    path = 4 * _FINE * _unit(angles).cumsum(0)
    draw.line((centre + path - path.mean(0)).ravel().tolist(), 255, int(generator.integers(2, 2 * _FINE)))
