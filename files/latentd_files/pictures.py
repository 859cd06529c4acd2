"""Pixels to pictures for people: sheets of images and heat-map overlays."""

from __future__ import annotations

import io
import math

import numpy as np
from PIL import Image

from latentd.rows import Array

# Heat is in units of the alarm level. Each stop is a heat, then red, green, blue and opacity.
_HEAT_STOPS = np.array([[0.6, 60, 90, 255, 0], [1.0, 255, 220, 0, 110], [1.4, 255, 90, 0, 150], [2.0, 220, 0, 40, 175]])


def as_uint8(images: Array) -> Array:
    """Other types are stretched together, so that they stay comparable."""
    if images.dtype == np.uint8:
        return images
    images = images.astype(np.float64)
    low, high = min(images.min(), 0), max(images.max(), 1)
    stretched: Array = ((images - low) * (255 / (high - low))).round().astype(np.uint8)
    return stretched


def sheet(images: Array, columns: int | None = None, least_side: int = 56, gap: int = 4) -> Image.Image:
    """A grid of images. Small ones are enlarged, with sharp pixels."""
    columns = columns or math.ceil(math.sqrt(len(images)))
    zoom = math.ceil(least_side / max(images.shape[1:3]))
    tiles = [Image.fromarray(image.repeat(zoom, 0).repeat(zoom, 1)) for image in as_uint8(images)]
    across, down = tiles[0].width + gap, tiles[0].height + gap
    size = (columns * across - gap, math.ceil(len(tiles) / columns) * down - gap)
    grid = Image.new(tiles[0].mode, size, "white")
    for index, tile in enumerate(tiles):
        grid.paste(tile, (index % columns * across, index // columns * down))
    return grid


def overlay(pixels: Array, heat: Array) -> Image.Image:
    """The image at its own size, coloured where it is hot."""
    image = Image.fromarray(as_uint8(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)).convert("RGBA")
    hottest = _HEAT_STOPS[-1, 0]
    levels = Image.fromarray((np.clip(heat / hottest, 0, 1) * 255).astype(np.uint8))
    levels = levels.resize(image.size, Image.Resampling.BICUBIC)
    palette = [np.interp(np.linspace(0, hottest, 256), _HEAT_STOPS[:, 0], channel) for channel in _HEAT_STOPS.T[1:]]
    levels.putpalette(np.stack(palette, axis=1).astype(np.uint8).tobytes(), "RGBA")
    return Image.alpha_composite(image, levels.convert("RGBA")).convert("RGB")


def png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    return file.getvalue()
