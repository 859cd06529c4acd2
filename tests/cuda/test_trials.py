"""The GPU's path with real values: its sessions are the CPU's here."""

import logging

import numpy as np
import onnx
import pytest

import latentd
from gpu_check import table
from latentd_runtime import graphs
from latentd_runtime.cuda import sessions
from latentd_runtime.cuda.trials import ROWS, make_trials
from latentd_runtime.folder import read_folder
from latentd_runtime.sessions import BATCH_AXIS, ort, session_options

OUT_OF_MEMORY = RuntimeError("bfc_arena.cc:360 Failed to allocate memory for requested buffer of size 114688")


def on_the_cpu(graph, batch):
    options = session_options()
    options.add_free_dimension_override_by_name(BATCH_AXIS, batch)
    return ort.InferenceSession(graph, options, ["CPUExecutionProvider"])


@pytest.fixture
def device(monkeypatch):
    """Sets what opens a session on "CUDA"."""
    monkeypatch.setattr(graphs, "require_cuda", lambda: None)
    monkeypatch.setattr(sessions, "_LARGEST_BATCH", 128)
    return lambda opening: monkeypatch.setattr(sessions, "open_on_cuda", opening)


def with_wrong_products(graph):
    """Only matrix products and convolutions are wrong, which rows of zeros might not show."""
    model = onnx.load_from_string(graph)
    used = {name for node in model.graph.node if node.op_type in ("Gemm", "MatMul", "Conv") for name in node.input[:2]}
    constants = [(node.output[0], node.attribute[0].t) for node in model.graph.node if node.op_type == "Constant"]
    for name, weights in [*((weights.name, weights) for weights in model.graph.initializer), *constants]:
        if name in used:
            weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 1.1, weights.name))
    return model.SerializeToString()


def test_a_sound_device_is_accepted_and_padding_changes_nothing(kind, trained, device):
    device(on_the_cpu)
    padded, plain = (latentd.load(trained(kind), device=name) for name in ("auto", "cpu"))
    assert padded.graphs.choice == "CUDA" and padded.info().device == "cuda"
    for name, trial in make_trials(plain.files.graphs, {}, 1).items():
        for count in (1, 2, 7, 133):
            inputs, outputs = [array[np.arange(count) % ROWS] for array in trial.inputs.values()], list(trial.expected)
            got, wanted = (model.graphs.session(name).run(outputs, inputs) for model in (padded, plain))
            for one, other in zip(got, wanted, strict=True):
                np.testing.assert_allclose(one, other, rtol=1e-3, atol=1 if one.dtype == np.uint8 else 1e-4)
    assert padded.device == "cuda"


def test_a_device_that_miscomputes_any_one_graph_is_refused(kind, trained, device):
    for name, broken in read_folder(trained(kind)).graphs.items():
        wrong = {broken: with_wrong_products(broken)}
        device(lambda graph, batch, wrong=wrong: on_the_cpu(wrong.get(graph, graph), batch))
        with pytest.raises(latentd.Unsupported, match=f"results differ from the CPU's, in .* of {name}"):
            latentd.load(trained(kind), device="cuda")


@pytest.mark.parametrize("fault", ["out of memory", "differ"])
def test_a_batch_size_that_fails_later_moves_auto_to_the_cpu(trained, device, caplog, monkeypatch, fault):
    def failing(graph, batch):
        if fault == "differ":
            return on_the_cpu(with_wrong_products(graph), batch)
        raise OUT_OF_MEMORY

    monkeypatch.setattr(logging.getLogger("latentd"), "propagate", True)
    device(on_the_cpu)
    auto, strict, plain = (latentd.load(trained("table"), device=name) for name in ("auto", "cuda", "cpu"))
    device(failing)
    np.testing.assert_array_equal(auto.score(table(2)).score, plain.score(table(2)).score)
    assert auto.device == "cpu" and fault in auto.graphs.choice and fault in caplog.text
    with pytest.raises(latentd.Unsupported, match=fault):
        strict.score(table(2))
