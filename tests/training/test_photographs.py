import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import latentd
from latentd_training import train
from support import Server, run, shared


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """The default backbone, on 30 good tiles."""
    folder = tmp_path_factory.mktemp("tiles") / "tiles"
    train(sorted(shared("tiles/train/good").iterdir())[:60:2], folder, epochs=6)
    return folder


def test_photographs_get_a_features_model_that_finds_defects(tiles):
    model, test = latentd.load(tiles), shared("tiles/test")
    assert model.manifest.training["arch"] == "features" and not (tiles / "decoder.onnx").exists()
    good, broken = (model.score(sorted((test / name).iterdir())[::4][:20]) for name in ("good", "break"))
    assert (broken.score[:, None] > good.score).mean() > 0.75 and good.anomaly.mean() < 0.15
    with pytest.raises(latentd.Unsupported, match="--arch conv"):
        model.sample(1)


def test_an_image_scores_the_same_as_a_file_over_grpc_and_in_a_job(tiles, tmp_path):
    file = sorted(shared("tiles/test/good").iterdir())[0]
    scratched = np.array(Image.open(file))
    height, width = scratched.shape
    scratched[height // 8 : height // 4, width // 8 : width // 4] = np.random.default_rng(0).integers(256)
    Image.fromarray(scratched).save(tmp_path / "scratched.png")
    files = [file, tmp_path / "scratched.png"]
    wanted = latentd.load(tiles).score(files, heatmap=True)
    assert max(np.unravel_index(wanted.heatmap[1].argmax(), wanted.heatmap[1].shape)) < len(wanted.heatmap[1]) / 3
    with Server(tiles) as server:
        served = server.client().score([file.read_bytes() for file in files], heatmap=True)
    run("score", tiles, *files, "--out", tmp_path / "scores.csv")
    for scores in (served.score, pd.read_csv(tmp_path / "scores.csv").score):
        np.testing.assert_allclose(scores, wanted.score, rtol=1e-5)
    np.testing.assert_allclose(served.heatmap, wanted.heatmap, rtol=1e-4)


def void_frames(image):
    noise = np.random.default_rng(0).normal(0, 1.5, image.shape)
    flat = [np.full_like(image, level) for level in (0, 128, 255)] + [(128 + noise).astype(np.uint8)]
    return np.stack([*flat, Image.fromarray(image).filter(ImageFilter.GaussianBlur(len(image) / 20 + 1))])


def test_a_blank_or_blurred_photograph_is_an_alarm(tiles):
    image = np.array(Image.open(sorted(shared("tiles/test/good").iterdir())[50]))
    result = latentd.load(tiles).score(void_frames(image), boxes=True)
    assert (result.p_value < 1e-3).all() and result.boxes[1] == [(0, 0, *image.shape[::-1])]


def test_a_blank_or_blurred_frame_is_an_alarm_for_a_pixel_model():
    textures = np.random.default_rng(0).integers(88, 168, (300, 24, 24), np.uint8)
    model = train(textures[:200], arch="mlp", hidden=[16], epochs=5)
    assert (model.score(void_frames(textures[-1])).p_value < 1e-3).all()
    assert model.score(textures[200:]).anomaly.mean() < 0.05
