"""Suspects, near-duplicates, few images and verdicts, on made-up plates and a tiny backbone."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import latentd
from latentd_training import train
from latentd_training.kinds.photographs import crossfit
from latentd_training.kinds.photographs.parts import folds_by, parts_of

PATTERN = np.random.default_rng(99).integers(100, 140, (48, 48, 3), np.uint8)
MARKS = {"red": (200, 60, 60), "blue": (60, 60, 200)}


def plates(count, seed, mark=None):
    images = PATTERN + np.random.default_rng(seed).integers(0, 6, (count, 48, 48, 3), np.uint8)
    for index, image in enumerate(images if mark else ()):
        image[8:16, 8 * (index % 6) :][:, :8] = MARKS[mark]
    return images


def saved(images, folder, prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{prefix}{index}.png")


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=24, num_hidden_layers=2, num_attention_heads=2, intermediate_size=24, patch_size=8, image_size=48
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder := tmp_path_factory.mktemp("backbone"))
    return {"backbone": str(folder), "image_size": "48x48", "epochs": 1}


@pytest.fixture(scope="module")
def mixed(options, tmp_path_factory):
    """Sixty good plates among which lie two marked ones and a black frame, and their model."""
    folder = tmp_path_factory.mktemp("mixed")
    saved(plates(60, 0), folder / "good")
    saved([*plates(2, 1, "red"), np.zeros((48, 48, 3), np.uint8)], folder / "good", "bad")
    train(folder / "good", folder / "model", **options)
    return folder


def test_suspects_are_named_and_neither_teach_nor_set_the_threshold(mixed):
    model, listed = latentd.load(mixed / "model"), pd.read_csv(mixed / "model/history/suspects.csv")
    assert {str(mixed / "good" / f"bad{index}.png") for index in range(3)} <= set(listed.source) and len(listed) <= 5
    assert model.manifest.calibration.rows == 63 - len(listed) == 63 - model.manifest.training["suspect_images"]
    assert model.score(plates(6, 2, "red")).anomaly.all() and model.score(plates(200, 3)).anomaly.mean() < 0.04


def holed(images, depth):
    for index, image in enumerate(images):
        image[26:30, 6 + 4 * (index % 9) :][:, :4] -= depth
    return images


def test_defects_that_are_alike_do_not_vouch_for_each_other(options):
    model = train(np.concatenate([plates(76, 0), holed(plates(4, 1), 90)]), **options)
    assert model.manifest.training["suspect_images"] == 4
    holes, stains = (model.score(holed(plates(18, 2), depth)) for depth in (90, 15))
    assert holes.anomaly.all() and holes.score.min() > stains.score.max()


@pytest.mark.parametrize(("count", "doubted"), [(60, 7), (10, 1)])
def test_a_suspect_that_the_first_look_missed_teaches_nothing_either(options, monkeypatch, count, doubted):
    out_of_fold, taught = crossfit._out_of_fold, []

    def blind_at_first(material, seen, is_good, *others):
        scores, *rest = out_of_fold(material, seen, is_good, *others)
        taught.append(is_good)
        return scores * (len(taught) > 1), *rest

    monkeypatch.setattr(crossfit, "_out_of_fold", blind_at_first)
    model = train(np.concatenate([plates(count - 1, 0), holed(plates(1, 1), 90)]), **options)
    assert model.manifest.training["suspect_images"] == 1 and taught[1][-1] and not taught[-1][-1]
    assert taught[-1].sum() == count - doubted


def test_a_hole_that_every_part_has_is_no_flaw(options):
    def drilled(images):
        images[:, 34:40, 34:40] = 10
        return images

    model = train(drilled(plates(40, 0)), **options)
    assert model.score(drilled(plates(100, 1))).anomaly.mean() < 0.05
    marked = model.score(drilled(plates(6, 2, "red")), boxes=True)
    assert marked.anomaly.all() and all(boxes[0].top < 16 for boxes in marked.boxes)
    assert model.score(plates(6, 3)).anomaly.all()  # where it is missing


def test_shots_of_one_part_share_a_fold():
    generator, owners = torch.Generator().manual_seed(0), np.tile(np.arange(20), 3)
    usual, own, noise = (torch.randn(count, 36, 24, generator=generator) for count in (1, 20, 60))
    parts = parts_of(5 * usual + own[owners] + 0.6 * noise)
    folds = folds_by(parts, 5, np.random.default_rng(0))
    assert (parts == owners).all() and (folds.reshape(3, 20) == folds[:20]).all() and set(np.bincount(folds)) == {12}


def test_ten_images_will_do_and_the_rate_is_said_to_be_uncertain(options, caplog):
    model = train(plates(10, 0), **options)
    assert model.score(plates(6, 2, "red")).anomaly.all() and model.score(plates(100, 3)).anomaly.mean() < 0.1
    assert "10 different parts, which show only that the rate is under 20.6%" in caplog.text  # 1 - 0.1 ** (1 / 10)
    with pytest.raises(latentd.InvalidInput, match="at least 10"):
        train(plates(9, 0), **options)


def test_verdicts_come_from_a_folder_or_a_file_and_are_carried_forward(mixed, options, tmp_path):
    saved(plates(12, 4, "blue"), tmp_path / "review/normal")
    saved(plates(3, 5, "red"), tmp_path / "review/anomaly")
    blue, red = plates(6, 6, "blue"), plates(6, 7, "red")
    assert latentd.load(mixed / "model").score(blue).anomaly.all()
    model = train(mixed / "good", tmp_path / "taught", feedback=tmp_path / "review", **options)
    assert model.score(blue).anomaly.mean() < 0.5 and model.score(red).anomaly.all()

    np.save(tmp_path / "line.npy", plates(3, 8, "red"))
    rows = [(mixed / "good/bad0.png", 0, "anomaly"), (tmp_path / "line.npy", 2, "Anomaly"), ("unseen.png", 0, "")]
    pd.DataFrame(rows, columns=["source", "row", "verdict"]).to_csv(tmp_path / "verdicts.csv", index=False)
    again = train(mixed / "good", from_model=tmp_path / "taught", feedback=tmp_path / "verdicts.csv")
    assert [again.manifest.training[name] for name in ("confirmed_anomalies", "rejected_alarms")] == [5, 12]
    assert again.score(blue).anomaly.mean() < 0.5


def test_verdicts_that_cannot_be_used_name_the_cause(mixed, options, tmp_path):
    saved(plates(1, 0), tmp_path / "review/scrap")
    (tmp_path / "far.csv").write_text(f"source,row,verdict\n{mixed}/good/0.png,3,normal\n")
    for feedback, message in (("review", r"0\.png.*'scrap'"), ("far.csv", "no row 3")):
        with pytest.raises(latentd.InvalidInput, match=message):
            train(mixed / "good", feedback=tmp_path / feedback, **options)
