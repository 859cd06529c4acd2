"""A torch module to an ONNX graph that is known to compute the same."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch

from latentd.errors import Error
from latentd.rows import Array
from latentd_runtime.sessions import BATCH_AXIS, open_session

OPSET = 18
_TOLERANCE = 1e-3
# A choice between two near-equal options, such as two neighbours, may fall either way for a rare row.
_STRAY_ROWS = 0.05
_LAST_BITS, _NOISE_TRIALS = 2**-19, 8


def export_graph(module: torch.nn.Module, inputs: Mapping[str, Array], outputs: Sequence[str]) -> bytes:
    """`inputs` are three or more real rows. The graph takes any number, and is compared with `module` on them."""
    tensors = tuple(torch.tensor(array) for array in inputs.values())
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        expected = [output.numpy() for output in module.eval()(*tensors)]
        # The tracing exporter takes hundredths of a second. The newer one takes longer for each graph
        # than a table takes to train.
        torch.onnx.export(
            module,
            tuple(tensor[:2] for tensor in tensors),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: BATCH_AXIS} for name in (*inputs, *outputs)},
        )
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.node:
        node.doc_string = ""  # may hold paths on the trainer's machine
    for value, example in zip(model.graph.output, expected, strict=True):
        for axis, size in zip(value.type.tensor_type.shape.dim[1:], example.shape[1:], strict=True):
            axis.dim_value = size
    graph: bytes = model.SerializeToString()
    wanted = dict(zip(outputs, expected, strict=True))
    if _differing(graph, inputs, wanted, [0.0] * len(outputs)):
        noise = _rounding_noise(module, tensors, expected)
        if name := _differing(graph, inputs, wanted, noise):
            raise Error(f"the exported graph's {name} differs from the trained model's, so nothing was saved")
    return graph


def _rounding_noise(module: torch.nn.Module, inputs: Sequence[torch.Tensor], expected: Sequence[Array]) -> list[float]:
    """How far each output moves when the weights move by their last bits.

    On nearly constant data, a score is a tiny error divided by a tiny spread, and that magnifies all rounding.
    """
    generator, moved = torch.Generator().manual_seed(0), []
    weights = {name: weight for name, weight in module.named_parameters() if weight.is_floating_point()}
    with torch.no_grad():
        for _ in range(_NOISE_TRIALS):
            nudged = {
                name: weight * (1 + _LAST_BITS * torch.randn(weight.shape, generator=generator))
                for name, weight in weights.items()
            }
            outputs = torch.func.functional_call(module, nudged, tuple(inputs))
            gaps = (np.abs(got.numpy().astype(float) - wanted) for got, wanted in zip(outputs, expected, strict=True))
            moved.append([np.quantile(np.nan_to_num(gap), 0.9) for gap in gaps])
    noise: list[float] = np.max(moved, axis=0).tolist()
    return noise


def _differing(
    graph: bytes, inputs: Mapping[str, Array], expected: Mapping[str, Array], noise: Sequence[float]
) -> str | None:
    """The first output that is wrong at one of two batch sizes, neither of which it was traced with."""
    session = open_session(graph, torch.get_num_threads())
    together = session.run(list(expected), dict(inputs))
    alone = session.run(list(expected), {name: array[:1] for name, array in inputs.items()})
    for (name, wanted), all_rows, first_row, slack in zip(expected.items(), together, alone, noise, strict=True):
        if not (_agree(all_rows, wanted, wanted, slack) and _agree(first_row, all_rows[:1], wanted, slack)):
            return name
    return None


def _agree(got: Array, wanted: Array, typical: Array, noise: float) -> bool:
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    # Pixels are rounded, so they may be one step apart.
    slack = 1 if got.dtype == np.uint8 else _TOLERANCE * np.nan_to_num(np.abs(typical)).mean(axis=0) + 1e-5
    close = np.abs(got.astype(float) - wanted) <= slack + noise + _TOLERANCE * np.abs(wanted)
    close |= np.isnan(got) & np.isnan(wanted)
    return bool((~close.reshape(len(got), -1).all(axis=1)).sum() <= _STRAY_ROWS * len(got))
