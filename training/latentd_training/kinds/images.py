"""What the two kinds of images share: which network suits a set, at what size, and reading it."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Literal, TypeAlias, cast

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array, Images, Rows
from latentd_files.blocks import Block
from latentd_files.images import deep_range, levels_for, upright_shape
from latentd_runtime.kinds.image.codec import ImageCodec
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_runtime.pipeline import ordered_map
from latentd_training.data.examples import Examples
from latentd_training.data.given import Given
from latentd_training.settings import Settings

log = logging.getLogger("latentd")

# As the side of a square of the same area.
_PHOTOGRAPH_SIDE = 96
_PIXEL_MODEL_SIDE = 64
_SURVEYED_BLOCKS = 32
_SMALLEST_SIDE = 4

# By an image's digest: each file or array that holds it, and its page or row there.
Places: TypeAlias = dict[bytes, list[tuple[str, int]]]


def digest(image: Array) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()


def holds_images(rows: Rows) -> bool:
    if not isinstance(rows, np.ndarray):
        return isinstance(rows, Images)
    if rows.ndim == 4 and rows.shape[1] in (1, 3) and rows.shape[3] not in (1, 3):
        raise InvalidInput(f"images must be [N, H, W] or [N, H, W, 3], with channels last; got {list(rows.shape)}")
    return (rows.ndim == 3 or (rows.ndim == 4 and rows.shape[3] in (1, 3))) and min(rows.shape[1:3]) >= _SMALLEST_SIDE


def survey(blocks: Iterable[Block], skip_bad: bool = False) -> ImageSchema:
    """The images as they come: their typical size, whether any is in colour, and what 16-bit values they use."""
    shapes, ranges = [], []
    for block in islice(blocks, _SURVEYED_BLOCKS):
        rows = block.rows
        if isinstance(rows, np.ndarray):
            eight_bit = rows.dtype.kind in "iu" and rows.dtype != np.uint16 and rows.min() >= 0 and rows.max() <= 255
            return ImageSchema(
                rows.shape[1], rows.shape[2], 3 if rows.shape[3:] == (3,) else 1, "uint8" if eight_bit else "float32"
            )
        for row, file in enumerate(rows.files if isinstance(rows, Images) else ()):
            with block[row : row + 1].placing_errors():
                try:
                    shapes.append(upright_shape(file))
                    ranges += deep_range(file)
                except InvalidInput as error:
                    if not skip_bad:
                        raise InvalidInput(error.problem, 0) from None
    if not shapes:
        raise InvalidInput("none of the images can be read")
    height, width = (max(_SMALLEST_SIDE, round(side)) for side in np.median(shapes, axis=0)[:2])
    channels: Literal[1, 3] = 3 if any(shape[2] == 3 for shape in shapes) else 1
    return ImageSchema(height, width, channels, resizes=True, levels=levels_for(ranges))


def choose_arch(found: ImageSchema, settings: Settings, earlier_arch: str | None) -> str:
    needs_pixels = settings.conditional or settings.likelihood == "bernoulli" or found.dtype != "uint8"
    if settings.arch == "features" or settings.backbone:
        if needs_pixels:
            raise InvalidInput(
                "--arch features needs uint8 images, and goes with neither --conditional nor a Bernoulli likelihood"
            )
        return "features"
    if settings.arch != "auto":
        return settings.arch
    if earlier_arch:  # its image size is kept, and suits no other network
        return "features" if earlier_arch == "features" and not needs_pixels else "conv"
    side = math.sqrt(min(found.height * found.width, math.prod(settings.image_size or (found.height, found.width))))
    if side >= _PHOTOGRAPH_SIDE and not needs_pixels:
        log.info("these look like photographs, so --arch features it is. To draw pictures, use --arch conv")
        return "features"
    return "conv"


def at_model_size(
    found: ImageSchema, asked: tuple[int, int] | None, side: int | None = None, multiple: int = 1
) -> ImageSchema:
    """With `side`, as many pixels as a square of that side has. Without, large files shrink and arrays stay."""
    height, width = asked or (found.height, found.width)
    scale = 1.0
    if asked is None and (side or found.resizes):
        scale = (side or _PIXEL_MODEL_SIDE) / math.sqrt(height * width)
        scale = scale if side else min(scale, 1)
    height, width = (
        max(_SMALLEST_SIDE // multiple, 1, round(length * scale / multiple)) * multiple for length in (height, width)
    )
    resizes = found.resizes or (height, width) != (found.height, found.width)
    if resizes and found.dtype != "uint8":
        raise InvalidInput("--image-size resizes uint8 images only")
    return ImageSchema(height, width, found.channels, found.dtype, resizes, found.levels)


def read_images(
    given: Given,
    found: ImageSchema,
    side: int | None = None,
    multiple: int = 1,
    most: int | None = None,
    places: Places | None = None,
) -> tuple[ImageSchema, Examples]:
    """The examples' rows are pixels, at the size of `at_model_size`. Where they came from is added to `places`."""
    before = cast(ImageSchema, given.earlier.schema) if given.earlier else None
    asked = given.settings.image_size or (before and (before.height, before.width))
    found.channels = before.channels if before and found.resizes else found.channels
    schema = at_model_size(found, asked or None, side, multiple)
    codec = ImageCodec(schema)

    def decoded(block: Block) -> Block:
        with block.placing_errors():
            read = codec.read(block.rows, given.settings.skips_bad_rows)
            pixels = read.tensor if given.settings.skips_bad_rows else read.checked()
        if places is not None:
            names = getattr(block.rows, "names", ()) or [block.source] * len(pixels)
            rows = block.first_row + np.arange(len(pixels)) if block.pages is None else block.pages
            for image, name, row in zip(pixels, names, rows.tolist(), strict=True):
                places.setdefault(digest(image), []).append((name or "", row))
        return replace(block, rows=pixels, errors=read.errors)

    return schema, given.examples(ordered_map(decoded, given.blocks()), most)
