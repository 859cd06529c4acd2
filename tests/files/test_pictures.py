import numpy as np
import pytest

from latentd_files.pictures import overlay

SQUARE = np.pad(np.ones((4, 4), bool), 2)


@pytest.mark.parametrize(
    "pixels",
    [SQUARE, (SQUARE * np.uint8(255))[..., None], np.where(SQUARE, 30_000, -30_000).astype(np.int16), SQUARE * 7.5],
)
def test_a_cold_overlay_shows_the_image_whatever_its_type(pixels):
    shown = np.asarray(overlay(pixels, np.zeros((8, 8), np.float32)))
    np.testing.assert_array_equal(shown[..., 0], SQUARE * 255)
