import io
import struct
import warnings
import zlib

import numpy as np
import png
import pytest
from PIL import Image

from latentd import InvalidInput
from latentd.packing import pack
from latentd_files.blocks import ReadPlan
from latentd_files.images import decode_image, pages_of, upright_shape
from latentd_files.reading import read_blocks
from latentd_files.sources import find_sources
from latentd_runtime.kinds.image.codec import ImageCodec
from support import dataset_of, shared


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


def deep_png(values):
    file = io.BytesIO()
    writer = png.Writer(*values.shape[1::-1], greyscale=values.ndim == 2, bitdepth=16)
    writer.write(file, values.reshape(len(values), -1).tolist())
    return file.getvalue()


@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 3)])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_camera_that_uses_some_of_sixteen_bits_loses_no_contrast(tmp_path, shape, bits):
    pixels = np.random.default_rng(0).integers(0, 256, (12, *shape))
    for index, image in enumerate(pixels):
        (tmp_path / f"{index:02}.png").write_bytes(deep_png((image * (2**bits - 1) / 255).round().astype(int)))
    dataset = dataset_of(tmp_path)
    assert np.abs(dataset.tensor - pixels).max() <= (bits == 16)
    read = ImageCodec(dataset.schema).read
    assert (read(pack([tmp_path / "00.png"])).tensor == dataset.tensor[:1]).all()
    assert (read(pack([Image.fromarray(pixels[0].astype(np.uint8))])).tensor == pixels[:1]).all()


def test_a_narrow_band_of_values_is_spread_with_room_for_defects(tmp_path):
    values = np.random.default_rng(0).integers(29_000, 29_600, (12, 16, 16)).astype(np.uint16)
    for index, image in enumerate(values):
        Image.fromarray(image).save(tmp_path / f"{index:02}.tif")
    dataset = dataset_of(tmp_path)
    assert len(np.unique(dataset.tensor)) > 80 and dataset.tensor.max() < 180
    assert (ImageCodec(dataset.schema).read(values).tensor == dataset.tensor).all()


@pytest.mark.parametrize(
    ("name", "options"), [("a.tif", {"compression": "tiff_lzw"}), ("a.png", {}), ("a.webp", {"lossless": True})]
)
def test_every_page_is_a_row(tmp_path, name, options):
    first, *others = (Image.new("L", (8, 8), 5 * page) for page in range(40))
    first.save(tmp_path / name, save_all=True, append_images=others, **options)
    blocks = list(read_blocks(find_sources([str(tmp_path)])[0], ReadPlan()))
    assert [page for block in blocks for page in block.pages] == list(range(40))
    assert [decode_image(file, (8, 8))[0, 0] for block in blocks for file in block.rows.files] == list(range(0, 200, 5))
    with pytest.raises(InvalidInput, match="40 pages"):
        decode_image((tmp_path / name).read_bytes())


def test_a_stack_that_is_cut_short_is_refused(tmp_path):
    first, *others = (Image.new("L", (32, 32), page) for page in range(5))
    content = encoded(first, "TIFF", save_all=True, append_images=others)
    for end in range(len(content) // 4, len(content) - 20, 397):
        with warnings.catch_warnings(action="ignore"), pytest.raises(InvalidInput, match="damaged"):
            [decode_image(page) for page in pages_of(content[:end])]


def test_training_can_skip_a_damaged_image(tmp_path, caplog):
    for index in range(13):
        (tmp_path / f"{index:02}.png").write_bytes(
            encoded(Image.new("L", (8, 8), index), "PNG")[: 20 if index == 4 else None]
        )
    assert dataset_of(tmp_path, on_bad_row="skip").tensor[:, 0, 0].tolist() == [0, 1, 2, 3, *range(5, 13)]
    assert "skipped 1 bad row" in caplog.text and "04.png" in caplog.text
