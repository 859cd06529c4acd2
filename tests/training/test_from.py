"""`--from`: what a run takes over from an earlier model, and what new options change."""

import numpy as np
import pytest
from numpy.random import default_rng

import latentd
from latentd_runtime.kinds.table.schema import CategoryColumn
from latentd_training import train
from support import dataset_of

ROWS = {
    "x": default_rng(0).normal(size=200),
    "spare": default_rng(1).normal(size=200),
    "gear": default_rng(2).integers(1, 5, 200),
    "state": ["ok"] * 180 + ["bad"] * 20,
}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("from") / "earlier"
    train(ROWS, folder, label_column="state", normal="ok", numeric="gear", ignore="spare", epochs=1)
    return folder


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"label_column": "stat"}, "no such column"),
        ({"ignore": "geer"}, "no such column"),
        ({"normal": ["ok", "bda"]}, "no row has the label"),
    ],
)
def test_a_mistyped_option_is_refused(earlier, settings, words):
    with pytest.raises(latentd.InvalidInput, match=words):
        dataset_of(ROWS, earlier, **settings)


def test_new_data_may_lack_the_label_and_the_ignored_columns(earlier, caplog):
    assert len(dataset_of({name: ROWS[name] for name in ("x", "gear")}, earlier).tensor) == 200
    assert "every row counts as normal" in caplog.text


def test_options_give_a_column_another_role(earlier):
    def columns(**settings):
        return {column.name: column for column in dataset_of(ROWS, earlier, **settings).schema.columns}

    assert isinstance(columns(categorical="GEAR")["gear"], CategoryColumn)
    assert list(columns(numeric="spare")) == ["x", "spare", "gear"]
    assert list(columns(weight_column="gear")) == list(columns(label_column="gear", normal=1)) == ["x"]


def test_larger_images_keep_the_earlier_network(tmp_path, monkeypatch):
    monkeypatch.delattr("latentd_training.kinds.photographs.kind.load_backbone")
    train(default_rng(3).integers(0, 256, (20, 16, 16), np.uint8), tmp_path / "small", epochs=1)
    found = dataset_of(default_rng(4).integers(0, 256, (20, 120, 120), np.uint8), tmp_path / "small")
    assert (found.arch, found.schema.shape) == ("conv", [16, 16])
