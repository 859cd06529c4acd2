"""Images, whose alarms have heat maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from latentd import operations
from latentd.calls import Call, Options
from latentd.errors import InvalidInput, Unsupported
from latentd.results import Scores
from latentd.rows import Array, Images, Rows
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import HEATED_SCORES, SCORER
from latentd_runtime.graphs import Graphs
from latentd_runtime.kinds.base import InputFacts, Kind, RunScorer
from latentd_runtime.kinds.image.boxes import boxes_of
from latentd_runtime.kinds.image.codec import ImageCodec
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_runtime.stages import Stage

# Not the maximum: one stray pixel is hot in most normal images, and beside it no defect would show.
_HOT_SHARE = 0.98


class ImageKind(Kind):
    sample_formats = ("png", "npy")
    effort_per_value = 1 / 64  # pixels leave the decoder as users get them

    def __init__(self, files: ModelFiles, graphs: Graphs) -> None:
        super().__init__(files, graphs)
        schema = files.manifest.schema
        assert isinstance(schema, ImageSchema)
        self._heating = Stage("heatmap", graphs, SCORER, HEATED_SCORES, self.p_values)
        self.codec = ImageCodec(schema)
        self.row_values = math.prod(schema.shape)
        self.facts = InputFacts("image", schema.shape, schema.dtype, [], [], [], "")

    @classmethod
    def calibration_scores(cls, run: RunScorer, tensor: Array) -> tuple[Array, Array | None]:
        scores, _, heat = run(HEATED_SCORES, [tensor])
        return scores, hottest_of(heat)

    def rows_of(self, tensor: Array) -> Array:
        return tensor

    def example_calls(self, count: int) -> list[Call[Any]]:
        rows = np.zeros((count, *self.facts.shape), self.facts.dtype)
        return [operations.score(rows), operations.score(rows, heatmap=True)]

    def _detailed_stage(self, options: Options) -> Stage:
        if options.explain:
            raise Unsupported("explain is for tables; a model of images gives heat maps")
        return self._heating

    def _add_details(self, scores: Scores, call: Call[Any], tensor: Array, details: Sequence[Array]) -> None:
        heat = details[0] / np.float32(self._manifest.calibration.heat_scale)
        if call.options.heatmap:
            scores.heatmap = heat
        if call.options.boxes:
            scores.boxes = [[] for _ in heat]
            for row in np.flatnonzero(scores.anomaly).tolist():
                with suppress(InvalidInput):  # a file that can't be read is about to be marked
                    scores.boxes[row] = boxes_of(heat[row], *_own_size(call.rows, row))


def hottest_of(heat: Array) -> Array:
    hottest: Array = np.quantile(heat, _HOT_SHARE, axis=(1, 2))
    return hottest


def _own_size(rows: Rows, row: int) -> tuple[int, int]:
    if isinstance(rows, Images):
        from latentd_files.images import upright_shape

        return upright_shape(rows.files[row])[:2]
    assert isinstance(rows, np.ndarray)
    return rows.shape[1], rows.shape[2]
