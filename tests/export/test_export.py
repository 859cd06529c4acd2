import re

import numpy as np
import onnx
import pytest
import torch

import latentd
from latentd_export import quantisation
from latentd_export.graphs import export_graph
from latentd_runtime.model import Model
from latentd_training import train
from support import ROOT

ROWS = {"rows": np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)}


class Computing(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, rows):
        return (self.function(rows),)


@pytest.mark.parametrize(
    "function",
    [lambda rows: rows - rows.mean(0), lambda rows: rows * float(rows.sum())],
    ids=["batch statistics", "traced wrongly"],
)
def test_a_graph_that_differs_from_its_module_is_refused(function):
    with pytest.raises(latentd.Error, match="differs"):
        export_graph(Computing(function), ROWS, ["out"])


def paths_in(graph):
    return re.findall(rb"[\w./-]{4,}\.py\b|site-packages|" + re.escape(bytes(ROOT)), graph)


def test_graphs_name_no_file_of_the_trainers(table_model, image_model):
    assert paths_in(b"\0/usr/lib/python3/site-packages/torch/nn/modules/linear.py(125): forward")
    for model in (table_model, image_model):
        for graph in model.files.graphs.values():
            without_weights = onnx.load_from_string(graph)
            del without_weights.graph.initializer[:]
            assert not paths_in(without_weights.SerializeToString())


@pytest.fixture(scope="module")
def wide(images):
    return train(images[:1200].repeat(2, 1).repeat(2, 2), arch="mlp", hidden=[400], score="reconstruction", epochs=30)


def test_int8_is_close_recalibrated_and_independent_of_its_batch(wide, images):
    rows = images[1200:].repeat(2, 1).repeat(2, 2)
    small = Model(quantisation.quantised(wide, [rows]))
    assert len(small.files.graphs["scorer.onnx"]) < 0.5 * len(wide.files.graphs["scorer.onnx"])
    assert small.manifest.calibration.rows == len(rows) and small.version != wide.version
    scores = small.score(np.concatenate([rows, 255 - rows])).score
    np.testing.assert_allclose(scores[: len(rows)], wide.score(rows).score, rtol=0.1)
    np.testing.assert_allclose([small.score(row[None]).score[0] for row in rows[:20]], scores[:20], rtol=1e-5)
    assert small.score(255 - rows).anomaly.all()


def test_int8_that_strays_or_cannot_gain_is_refused(wide, images, array_model, monkeypatch):
    monkeypatch.setattr(quantisation, "LEAST_RANK_CORRELATION", 1.0)
    with pytest.raises(latentd.Unsupported, match="strays"):
        quantisation.quantised(wide, [images[1200:].repeat(2, 1).repeat(2, 2)])
    with pytest.raises(latentd.Unsupported, match="images"):
        quantisation.quantised(array_model, [np.zeros((100, 10))])


def test_rounding_that_nearly_constant_data_magnifies_is_no_difference():
    images = np.full((60, 8, 8), 100, np.uint8)
    images[3, 2, 2] = 101
    assert train(images, epochs=3, seed=1).score(255 - images[:1]).anomaly[0]
