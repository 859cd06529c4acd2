import io
import struct
import zlib

import numpy as np
import png
import pytest
from PIL import Image

from latentd import InvalidInput
from latentd.packing import pack
from latentd_files.images import decode_image, upright_shape
from support import shared


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def test_every_valid_png_matches_an_independent_decoder():
    files = [file for file in sorted(shared("formats/png").rglob("*.png")) if not file.name.startswith("x")]
    assert len(files) > 100
    for file in files:
        reader = png.Reader(bytes=file.read_bytes())
        reader.preamble()
        reader.sbit = None  # a hint that viewers may ignore
        width, height, rows, info = reader.asRGBA()
        colour = np.array([list(row) for row in rows]).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        on_white = 255 * (colour[..., :3] * colour[..., 3:] + 1 - colour[..., 3:])
        assert np.abs(decode_image(file.read_bytes()) - on_white).max() <= 2, file.name


def test_all_eight_orientations_come_out_upright():
    files = sorted(shared("formats/exif").glob("*.jpg"))
    upright = decode_image(files[0].read_bytes(), (40, 60, 3)).astype(int)
    assert len(files) == 8
    for file in files:
        for content in (file.read_bytes(), pack([Image.open(file).resize((300, 300))]).files[0]):
            assert np.abs(decode_image(content, (40, 60, 3)) - upright).mean() < 3, file.name
        assert upright_shape(file.read_bytes()) == upright_shape(files[0].read_bytes())


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "BMP"),
        ("RGB", "WEBP"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "PNG"),
        ("RGBA", "TIFF"),
        ("LA", "PNG"),
    ],
)
def test_modes_and_formats_give_the_same_pixels(mode, kind):
    content = encoded(Image.new("RGB", (30, 20), (102, 102, 102)).convert(mode), kind)
    assert np.abs(decode_image(content, (8, 8, 3)).astype(int) - 102).max() <= 2


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    content = encoded(Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16)), kind)
    assert decode_image(content, (1, 4)).tolist() == [[0, 1, 128, 255]]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "BMP", "WEBP"])
def test_a_cut_file_is_refused(kind):
    content = encoded(Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)), kind)
    with pytest.raises(InvalidInput, match="damaged"):
        decode_image(content[: len(content) // 2], (8, 8))


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    content = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(InvalidInput, match="million pixels"):
        decode_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], (8, 8))
