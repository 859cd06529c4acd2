"""Made-up flaws on good images: spots, lines and regions that are darker, lighter or of another texture."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from latentd.rows import Array
from latentd_training.kinds.photographs.judge import Flawed

_FLAWED_IMAGES = 100
_FINE = 3  # shapes are drawn this much larger, for soft edges and for lines thinner than a pixel
_LEAST_CHANGE = 0.08  # of the image's mean brightness; a fainter change is not taught as a flaw


def with_flaws(image: Array, other: Array, stride: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """The flawed image, and which of its patches show a flaw."""
    height, width = image.shape[:2]
    before, donor = (pixels.reshape(height, width, -1).astype(np.float32) for pixels in (image, other))
    after, level = before.copy(), max(float(before.mean()), 8.0)
    flawed = np.zeros((height // stride, width // stride), bool)

    def by_patch(values: Array) -> Array:
        means: Array = values.reshape(height // stride, stride, width // stride, stride).mean((1, 3))
        return means

    for shape in [_region] * (generator.random() < 0.5) + [_spot, _spot, _line, _line][generator.integers(2) :]:
        canvas = Image.new("L", (width * _FINE, height * _FINE))
        shape(ImageDraw.Draw(canvas), np.array(canvas.size), generator)
        soft = canvas.reduce(_FINE).filter(
            ImageFilter.GaussianBlur(generator.uniform(0, 2 if shape is _region else 0.8))
        )
        mask = np.asarray(soft, np.float32) / 255
        filling = _filling(after, donor * level / max(float(donor.mean()), 1.0), shape is _region, generator)
        change = mask[..., None] * (filling.clip(0, 255) - after)
        after += change
        shows = by_patch(np.abs(change).mean(2) > _LEAST_CHANGE * level)
        flawed |= shows > (0.3 if shape is _region else 0.04)
    return after.round().astype(np.uint8).reshape(image.shape), flawed.ravel()


def _filling(image: Array, donor: Array, is_large: bool, generator: np.random.Generator) -> Array:
    """A small flaw needs more contrast than a large one to be a flaw."""
    strength = generator.uniform(0.1, 0.45) if is_large else generator.uniform(0.25, 1.1)
    gain = np.exp(strength * generator.choice([-1, 1], p=[0.5, 0.5] if is_large else [0.75, 0.25]))
    if image.shape[2] == 3 and generator.random() < 0.3:
        gain = gain * np.exp(generator.normal(0, 0.25, 3))
    if generator.random() < 0.5:
        image = np.roll(donor[::-1], generator.integers(image.shape[:2]).tolist(), (0, 1))
        if generator.random() < 0.3:  # its grain runs the other way
            image = image[np.arange(image.shape[1]) % image.shape[0]][:, np.arange(image.shape[0]) % image.shape[1]]
            image = image.transpose(1, 0, 2)
    filling: Array = (image * gain).astype(np.float32)
    return filling


def _blob(draw: ImageDraw.ImageDraw, centre: Array, radii: Array, generator: np.random.Generator) -> None:
    angles = np.sort(generator.uniform(0, 2 * np.pi, 10))
    corners = np.stack([np.cos(angles), np.sin(angles)], 1) * radii * generator.uniform(0.7, 1.3, (10, 1))
    draw.polygon((centre + corners).ravel().tolist(), 255)


def _spot(draw: ImageDraw.ImageDraw, size: Array, generator: np.random.Generator) -> None:
    radii = _FINE * np.exp(generator.uniform(0.8, 2.5) + generator.normal(0, 0.3, 2))
    _blob(draw, size * generator.uniform(-0.05, 1.05, 2).clip(0, 1), radii, generator)


def _region(draw: ImageDraw.ImageDraw, size: Array, generator: np.random.Generator) -> None:
    centre, radii = size * generator.random(2), size * np.exp(generator.uniform(-2.3, -0.6, 2))
    if generator.random() < 0.5:
        _blob(draw, centre, radii, generator)
    else:
        draw.rectangle([*(centre - radii), *(centre + radii)], 255)


def _line(draw: ImageDraw.ImageDraw, size: Array, generator: np.random.Generator) -> None:
    steps = int(generator.integers(5, 20))
    angles = generator.uniform(0, 2 * np.pi) + generator.normal(0, generator.uniform(0, 0.6), steps)
    path = size * generator.random(2) + 4 * _FINE * np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0)
    draw.line(path.ravel().tolist(), 255, int(generator.integers(2, 3 * _FINE)))


def made_up(images: Array, stride: int, describe: Callable[[Array], Tensor]) -> Flawed:
    """The flawed patches of up to a hundred of the images. They are the same flaws for every seed."""
    generator = np.random.default_rng(0)
    owners = np.linspace(0, len(images) - 1, min(_FLAWED_IMAGES, 4 * len(images))).astype(np.int64)
    made = [with_flaws(images[owner], images[generator.integers(len(images))], stride, generator) for owner in owners]
    flawed = torch.from_numpy(np.stack([marks for _, marks in made]))
    which = flawed.nonzero()[:, 0]
    # A large flaw has many patches, and would drown the small ones.
    weights = flawed.sum(1)[which].float().rsqrt()
    return Flawed(describe(np.stack([image for image, _ in made]))[flawed], weights, torch.from_numpy(owners)[which])
