"""A model's scorer to int8: statically and per channel, so that a score never depends on its batch-mates."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import onnx

from latentd.errors import InvalidInput, Unsupported
from latentd.rows import Array
from latentd_runtime.calibration import PValues
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import SCORER
from latentd_runtime.model import Model
from latentd_runtime.recalibration import calibrated_on, scores_of

log = logging.getLogger("latentd")

FEWEST_ROWS = 30
LEAST_RANK_CORRELATION = 0.98
MOST_CHANGED_ALARMS = 0.5  # as a multiple of the false-alarm rate, beyond two rows
_MOST_HELD_BYTES = 2**28
_RANGE_VALUES = 2**20
_LEAST_WEIGHTS = 2**15  # a smaller layer would gain less than converting costs


def quantised(model: Model, tensors: Iterable[Array]) -> ModelFiles:
    """`tensors` are normal rows that the model was not trained on."""
    manifest = model.manifest
    if model.kind.int8_refusal:
        raise Unsupported(model.kind.int8_refusal)
    if manifest.precision != "fp32":
        raise InvalidInput("the model is already int8")
    rows = _bounded(tensors)
    if len(rows) < FEWEST_ROWS:
        raise InvalidInput(f"int8 needs at least {FEWEST_ROWS} normal rows to be checked on, and got {len(rows)}")
    sample = rows[:: max(1, len(rows) // max(8, _RANGE_VALUES // rows[0].size))]
    graphs = {
        **model.files.graphs,
        SCORER: _quantised_graph(model.files.graphs[SCORER], sample, manifest.batch_rows),
    }
    small = Model(
        replace(model.files, manifest=msgspec.structs.replace(manifest, precision="int8"), graphs=graphs), device="cpu"
    )
    scores = scores_of(small, [rows])
    files = calibrated_on(small, *scores)
    exact = scores_of(model, [rows])
    _check_drift(exact[0], calibrated_on(model, *exact), scores[0], files)
    return files


def _bounded(tensors: Iterable[Array]) -> Array:
    parts = []
    for tensor in tensors:
        parts.append(tensor)
        if sum(part.nbytes for part in parts) > _MOST_HELD_BYTES:
            break
    return np.concatenate(parts)


class _Batches:
    def __init__(self, rows: Array, size: int) -> None:
        self._batches = ({"rows": rows[start : start + size]} for start in range(0, len(rows), size))

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)


def _quantised_graph(graph: bytes, rows: Array, batch_rows: int) -> bytes:
    from onnxruntime import quantization

    model = onnx.load_from_string(graph)
    sizes = {weights.name: int(np.prod(weights.dims)) for weights in model.graph.initializer}
    heavy = [
        node.name
        for node in model.graph.node
        if node.op_type in ("Gemm", "MatMul") and sizes.get(node.input[1], 0) >= _LEAST_WEIGHTS
    ]
    if not heavy:
        raise Unsupported("the model has no layer that is large enough to gain from int8")
    _keep_from_fusing_with_relu(model.graph)
    del model.graph.value_info[:]
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "int8.onnx")
        logging.disable(logging.WARNING)  # it advises on steps that the exporter has already taken
        try:
            quantization.quantize_static(
                model,
                target,
                _Batches(rows, batch_rows),
                nodes_to_quantize=heavy,
                op_types_to_quantize=["Gemm", "MatMul"],
                per_channel=True,
                # Seven bits, because CPUs without VNNI overflow on eight and would score differently.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                # An anomaly is what lies outside the normal range, so no output may be clipped to it.
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
            )
        finally:
            logging.disable(logging.NOTSET)
        return target.read_bytes()


def _keep_from_fusing_with_relu(graph: onnx.GraphProto) -> None:
    """ONNX Runtime fuses a layer with the ReLU after it, and then runs it in floats. It leaves Max(x, 0) alone."""
    for node in graph.node:
        if node.op_type == "Relu":
            node.op_type = "Max"
            node.input.append(f"{node.name}/zero")
            graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((), np.float32), node.input[1]))


def _check_drift(exact: Array, exact_files: ModelFiles, small: Array, small_files: ModelFiles) -> None:
    rate = small_files.manifest.calibration.false_alarm_rate
    alarms = [
        PValues(files.manifest.calibration)(scores) <= rate
        for scores, files in ((exact, exact_files), (small, small_files))
    ]
    changed, allowed = int((alarms[0] != alarms[1]).sum()), 2 + int(MOST_CHANGED_ALARMS * rate * len(exact))
    correlation = float(np.min(np.corrcoef(np.stack([exact, small]).argsort(kind="stable").argsort())))
    summary = f"a rank correlation of {correlation:.4f} with fp32, and {changed} of {len(exact):,} alarms changed"
    if not correlation >= LEAST_RANK_CORRELATION or changed > allowed:
        raise Unsupported(
            f"int8 strays too far for this model: {summary}. The bounds are {LEAST_RANK_CORRELATION} and {allowed}"
        )
    log.info("int8 has %s", summary)
