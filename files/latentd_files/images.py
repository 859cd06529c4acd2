"""The one way that an image becomes pixels, in training, on the server and in batch jobs."""

from __future__ import annotations

import io
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from latentd.errors import InvalidInput
from latentd.rows import Array

MOST_PIXELS = 128_000_000
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_TOO_LARGE = f"the image has over {MOST_PIXELS // 10**6} million pixels, which is the limit"
_GREY_DEPTHS = {"L;2": 85, "L;4": 17}

# Our own limit, which is above Pillow's warning, is checked on every file.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def _opened(file: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(file), formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise InvalidInput(_TOO_LARGE)
            yield image
    except Image.DecompressionBombError:
        raise InvalidInput(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise InvalidInput("it is damaged, or not a PNG, JPEG, TIFF, BMP or WebP image") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        raise InvalidInput(f"the image is damaged or cut short: {error}") from None


def upright_shape(file: bytes) -> tuple[int, int, int]:
    """Height, width and channels, from the header alone."""
    with _opened(file) as image:
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if Image.getmodebase(image.mode) == "L" else 3


def decode_image(file: bytes, shape: Sequence[int] | None = None) -> Array:
    """Upright 8-bit pixels: [H, W] or [H, W, 3] as `shape` says, or in colour at the image's own size."""
    with _opened(file) as image:
        if shape is not None:  # a large JPEG decodes much faster at a fraction of its size
            image.draft(None, (2 * max(shape[:2]),) * 2)
        _scale_transparent_grey(image)
        ImageOps.exif_transpose(image, in_place=True)
        return _fitted(_on_white(_eight_bit(image)), shape or (image.height, image.width, 3))


def fit_array(pixels: Array, shape: Sequence[int]) -> Array:
    return _fitted(Image.fromarray(pixels), shape)


def _fitted(image: Image.Image, shape: Sequence[int]) -> Array:
    if len(shape) == 2 and image.mode != "L":
        image = image.convert("L")
    image = image.resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
    return np.asarray(image.convert("RGB") if len(shape) == 3 else image)


def _scale_transparent_grey(image: Image.Image) -> None:
    """Pillow stretches 2- and 4-bit greys to 8 bits, but not the grey that stands for transparent."""
    if image.format == "PNG" and "transparency" in image.info and (tiles := getattr(image, "tile", None)):
        image.info["transparency"] *= _GREY_DEPTHS.get(tiles[0].args, 1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys instead of scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise InvalidInput(f"expected 8- or 16-bit pixels, or floats from 0 to 1, in this {image.format} image")
    pixels = (values * np.float32(255 / white)).round().astype(np.uint8)
    if "transparency" in image.info:
        pixels[values == image.info["transparency"]] = 255
    return Image.fromarray(pixels)


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
