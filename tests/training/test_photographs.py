import numpy as np
import pandas as pd
import pytest
import transformers
from PIL import Image

import latentd
from latentd_training import train
from support import Server, run, shared


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """The default backbone, on 50 good tiles."""
    folder = tmp_path_factory.mktemp("tiles") / "tiles"
    train(sorted(shared("tiles/train/good").iterdir())[::8][:50], folder, epochs=6)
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


@pytest.mark.parametrize(
    "config",
    [
        transformers.ViTConfig(hidden_size=24, num_hidden_layers=3, num_attention_heads=2, intermediate_size=24),
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, layer_type="basic"),
    ],
    ids=["transformer", "convolutional"],
)
def test_a_backbone_can_come_from_a_folder(config, tmp_path):
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    images = np.random.default_rng(0).integers(100, 120, (40, 70, 90, 3), np.uint8)
    model = train(images, backbone=str(tmp_path), image_size="64x96", epochs=20)
    images[0, :20, :20] = 255, 0, 0
    result = model.score(images, heatmap=True)
    assert result.score.argmax() == 0 and result.heatmap.shape == (40, 4, 6) and len(model.encode(images).mean) == 40


def test_a_backbone_that_is_absent_names_the_way_out(tmp_path):
    with pytest.raises(latentd.InvalidInput, match="--arch conv"):
        train(np.zeros((20, 8, 8), np.uint8), backbone=str(tmp_path))
