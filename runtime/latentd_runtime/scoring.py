"""Preparing and finishing `score`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentd.calls import Call
from latentd.errors import Unsupported
from latentd.results import Scores
from latentd.rows import Array
from latentd_runtime.calibration import PValues
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graphs import Graphs
from latentd_runtime.inputs import Tensorised
from latentd_runtime.kinds.image.codec import ImageCodec
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.stages import Stage, Work

_SCORES = ["score", "reconstruction_error"]


class Scoring:
    def __init__(self, files: ModelFiles, graphs: Graphs, codec: TableCodec | ImageCodec) -> None:
        self._codec = codec
        self._version = files.version
        self._calibration = files.manifest.calibration
        self.p_values = PValues(self._calibration)
        self._plain = Stage("score", graphs, "scorer.onnx", _SCORES, self.p_values)
        self._detailed = (
            Stage("explain", graphs, "explainer.onnx", [*_SCORES, "blame", "expected"], self.p_values)
            if isinstance(codec, TableCodec)
            else Stage("heatmap", graphs, "scorer.onnx", [*_SCORES, "heatmap"], self.p_values)
        )

    def prepare(self, call: Call[Any]) -> Work:
        options = call.options
        if options.explain and not isinstance(self._codec, TableCodec):
            raise Unsupported("explain is for tables; a model of images gives heat maps")
        if options.heatmap and not isinstance(self._codec, ImageCodec):
            raise Unsupported("heat maps are for images; a model of a table gives causes with explain")
        read = self._codec.read(call.rows, options.mark_bad_rows)
        tensor = read.tensor if options.mark_bad_rows else read.checked()
        stage = self._detailed if options.explain or options.heatmap else self._plain
        return Work(stage, (tensor,), lambda outputs: self._finish(call, read, outputs))

    def _finish(self, call: Call[Any], read: Tensorised, outputs: Sequence[Array]) -> Scores:
        options, p_value = call.options, outputs[0]
        rate = options.false_alarm_rate or self._calibration.false_alarm_rate
        scores = Scores(outputs[1], p_value, p_value <= rate, outputs[2], self._version)
        if options.explain and isinstance(self._codec, TableCodec):
            scores.causes = self._codec.causes(call.rows, read.tensor, outputs[3], outputs[4], options.explain)
        if options.heatmap:
            scores.heatmap = outputs[3] / np.float32(self._calibration.heat_scale)
        if options.mark_bad_rows:
            scores.error = [None] * len(scores)
            for row, error in read.errors.items():
                scores.mark(row, error)
        return scores
