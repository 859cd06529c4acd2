"""The one way that an image becomes pixels, in training, on the server and in batch jobs."""

from __future__ import annotations

import io
import struct
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_files.pixel_budget import DECODING

MOST_PIXELS = 128_000_000
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_TOO_LARGE = f"the image has over {MOST_PIXELS // 10**6} million pixels, which is the limit"
_GREY_DEPTHS = {"L;2": 85, "L;4": 17}
_FULL = (0, 65535)
_OTHER_BYTES = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": f"RGB;16{'BL'[sys.byteorder == 'big']}"}
_SUBFILE_TYPE, _PREVIEW_OR_MASK = 254, 0b101  # a TIFF tag, and its bits
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)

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
    except _DAMAGE as error:
        raise InvalidInput(f"the image is damaged or cut short: {error}") from None


def upright_shape(file: bytes) -> tuple[int, int, int]:
    """Height, width and channels, from the header alone."""
    with _opened(file) as image:
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if Image.getmodebase(image.mode) == "L" else 3


def pages_of(file: bytes) -> Iterator[bytes]:
    """Each page as a file of its own. What is wrong with one is left for `decode_image` to say."""
    try:
        with _opened(file) as image:
            pages = _page_numbers(image)
    except InvalidInput:
        pages = []
    if len(pages) < 2:
        yield file
        return
    with _opened(file) as image:
        for page in pages:
            copy = io.BytesIO()
            with suppress(*_DAMAGE):
                image.seek(page)
                if image.width * image.height <= MOST_PIXELS:
                    ImageOps.exif_transpose(image).save(copy, "TIFF", compression="raw")
            yield copy.getvalue()


def _page_numbers(image: Image.Image) -> list[int]:
    """Without the previews that cameras and scanners add."""
    pages = []
    for page in range(1 if image.format == "MPO" else getattr(image, "n_frames", 1)):
        if image.format == "TIFF":
            image.seek(page)
        if not (page and getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK):
            pages.append(page)
    image.seek(0)
    return pages


def deep_range(file: bytes) -> list[int]:
    """The lowest and highest values of a 16-bit image, but for hot pixels. Empty for any other image."""
    with _opened(file) as image:
        if (values := _deep_values(image, file)) is None:
            return []
        return [int(end) for end in np.quantile(values.ravel()[:: 1 + values.size // 2**18], (0.001, 0.999))]


def levels_for(values: Sequence[int]) -> tuple[int, int] | None:
    """The 16-bit values to take as black and white, for a camera that uses only some. None if it uses all."""
    if not values:
        return None
    low, high = min(values), max(values)
    white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16, 32) if high < 2**bits)
    if white > 8 * (span := max(high - low, 85)):  # a narrow band, as in thermal images, with room on both sides
        return max(low - span, 0), high + span
    return (0, white) if white < _FULL[1] else None


def decode_image(file: bytes, shape: Sequence[int] | None = None, levels: tuple[int, int] | None = None) -> Array:
    """Upright 8-bit pixels: [H, W] or [H, W, 3] as `shape` says, or in colour at the image's own size."""
    with _opened(file) as image:
        if (pages := len(_page_numbers(image))) > 1:
            raise InvalidInput(f"it has {pages} pages, and one row is one image; pass each page, or use latentd score")
        stored = image.width * image.height
        if shape is not None:  # a large JPEG decodes much faster at a fraction of its size
            image.draft(None, (2 * max(shape[:2]),) * 2)
        # A progressive one is held whole all the same, though in half the bytes.
        with DECODING.room_for(max(image.width * image.height, stored // 2 * ("progressive" in image.info))):
            return _decoded(image, file, shape, levels)


def _decoded(image: Image.Image, file: bytes, shape: Sequence[int] | None, levels: tuple[int, int] | None) -> Array:
    _scale_transparent_grey(image)
    if levels and (values := _deep_values(image, file)) is not None:
        upright = _eight_bit(values, levels, image)
    else:
        ImageOps.exif_transpose(image, in_place=True)
        white = (0, 1) if image.mode == "F" else _FULL
        upright = _eight_bit(np.asarray(image), white, image) if image.mode[0] in "IF" else image
    return _fitted(_on_white(upright), shape or (upright.height, upright.width, 3))


def _deep_values(image: Image.Image, file: bytes) -> Array | None:
    """The upright pixels of a 16-bit image. Of colour, Pillow keeps one byte, so it is asked again for the other."""
    tiles = list(getattr(image, "tile", ()))
    layouts = [tile.args if isinstance(tile.args, str) else tile.args[0] for tile in tiles if tile.args]
    if image.mode[0] == "I":
        return np.asarray(ImageOps.exif_transpose(image))
    if not (image.mode == "RGB" and layouts and layouts[0] in _OTHER_BYTES):
        return None
    other = _OTHER_BYTES[layouts[0]]
    with Image.open(io.BytesIO(file), formats=_FORMATS) as again:
        again.tile = [t._replace(args=other if isinstance(t.args, str) else (other, *t.args[1:])) for t in tiles]
        high, low = (np.asarray(ImageOps.exif_transpose(half), np.uint16) for half in (image, again))
    return high * 256 + low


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


def _eight_bit(values: Array, levels: tuple[int, int], image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys instead of scaling them."""
    if not 0 <= values.min() <= values.max() <= (1 if image.mode == "F" else _FULL[1]):
        raise InvalidInput(f"expected 8- or 16-bit pixels, or floats from 0 to 1, in this {image.format} image")
    pixels = narrowed(values, levels)
    if "transparency" in image.info and values.ndim == 2:
        pixels[values == image.info["transparency"]] = 255
    return Image.fromarray(pixels)


def narrowed(values: Array, levels: tuple[int, int]) -> Array:
    black, white = levels
    pixels: Array = ((values.astype(np.float32) - black) * np.float32(255 / (white - black))).round().clip(0, 255)
    return pixels.astype(np.uint8)


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
