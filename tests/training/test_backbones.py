import json

import numpy as np
import pytest
import torch
import transformers

import latentd
from latentd_training import train
from latentd_training.loop import Trainer

TINY = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
VISION = {**TINY, "patch_size": 16, "image_size": 32}
TEXT = {**TINY, "vocab_size": 8, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
WORKING = {
    "vit": VISION,
    "dinov2_with_registers": VISION,
    "vit_mae": VISION,
    "clip": {"vision_config": VISION, "text_config": TEXT},
    "siglip": {"vision_config": VISION, "text_config": TEXT},
    "swin": {"embed_dim": 8, "depths": [1, 2, 1, 1], "num_heads": [1] * 4, "window_size": 2},
    "convnext": {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "layer_type": "basic"},
}
IMAGES = np.random.default_rng(0).integers(100, 120, (30, 70, 90, 3), np.uint8)


def saved(folder, family, options):
    torch.manual_seed(0)
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **options)).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("family", WORKING)
def test_a_backbone_from_a_folder_finds_a_mark_where_it_is(family, tmp_path):
    model = train(IMAGES, backbone=saved(tmp_path, family, WORKING[family]), image_size="64x96", epochs=5)
    images = IMAGES[:8].copy()
    images[0, 2:16, 62:74] = 255, 0, 0
    result = model.score(images, heatmap=True)
    assert result.score.argmax() == 0 and result.heatmap.shape == (8, 4, 6) and len(model.encode(images).mean) == 8
    row, column = np.unravel_index(result.heatmap[0].argmax(), (4, 6))
    assert row <= 1 and column >= 3


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("bert", TEXT, "doesn't describe patches of images"),
        ("vit", {**VISION, "num_channels": 1}, "can't describe 64x96 images"),
    ],
)
def test_an_unfit_backbone_is_refused_before_training(family, options, message, tmp_path, monkeypatch):
    monkeypatch.delattr(Trainer, "fit")
    with pytest.raises(latentd.InvalidInput, match=message):
        train(IMAGES, backbone=saved(tmp_path, family, options), image_size="64x96")


def test_a_backbone_that_is_absent_or_timms_names_the_way_out(tmp_path):
    with pytest.raises(latentd.InvalidInput, match="--arch conv"):
        train(IMAGES, backbone=str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": {}}))
    with pytest.raises(latentd.InvalidInput, match=r"timm's format.*microsoft/resnet-50"):
        train(IMAGES, backbone=str(tmp_path))
