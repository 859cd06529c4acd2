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
    check_graph(graph, inputs, dict(zip(outputs, expected, strict=True)))
    return graph


def check_graph(graph: bytes, inputs: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    """At two batch sizes, neither of which it was traced with."""
    session = open_session(graph, torch.get_num_threads())
    together = session.run(list(expected), dict(inputs))
    alone = session.run(list(expected), {name: array[:1] for name, array in inputs.items()})
    for (name, wanted), all_rows, first_row in zip(expected.items(), together, alone, strict=True):
        if not (_agree(all_rows, wanted, wanted) and _agree(first_row, all_rows[:1], wanted)):
            raise Error(f"the exported graph's {name} differs from the trained model's, so nothing was saved")


def _agree(got: Array, wanted: Array, typical: Array) -> bool:
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    # Pixels are rounded, so they may be one step apart.
    slack = 1 if got.dtype == np.uint8 else _TOLERANCE * np.nan_to_num(np.abs(typical)).mean(axis=0) + 1e-5
    close = np.abs(got.astype(float) - wanted) <= slack + _TOLERANCE * np.abs(wanted)
    close |= np.isnan(got) & np.isnan(wanted)
    return bool((~close.reshape(len(got), -1).all(axis=1)).sum() <= _STRAY_ROWS * len(got))
