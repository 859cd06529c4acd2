"""A model in this process."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from latentd import operations
from latentd.calls import Call
from latentd.errors import ModelChanged, Unsupported
from latentd.operations import Blocking
from latentd.results import ModelInfo, Result
from latentd.rows import Cells, Rows, Table
from latentd_runtime.folder import ModelFiles
from latentd_runtime.generating import Generating
from latentd_runtime.graphs import Graphs
from latentd_runtime.kinds.image.codec import ImageCodec
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.schema import CategoryColumn, ImageSchema
from latentd_runtime.scoring import Scoring
from latentd_runtime.stages import Work


class Model(Blocking):
    """Thread-safe. `answer` chains prepare, run and finish; a server queues between them."""

    def __init__(self, files: ModelFiles, *, device: str = "auto", threads: int | None = None) -> None:
        self.files = files
        self.name = files.name
        self.version = files.version
        self.manifest = files.manifest
        schema = self.manifest.schema
        self.graphs = Graphs(files, device, threads)
        self.device = self.graphs.device
        self.codec = ImageCodec(schema) if isinstance(schema, ImageSchema) else TableCodec(schema)
        self.row_values = math.prod(schema.shape) if isinstance(schema, ImageSchema) else len(schema.columns)
        self.takes_table = not isinstance(schema, ImageSchema) and schema.shape is None
        self._scoring = Scoring(files, self.graphs, self.codec)
        generating = Generating(files, self.graphs, self.codec)
        self._preparers: dict[str, Callable[[Call[Any]], Work]] = {
            name: self._scoring.prepare if name == "score" else getattr(generating, name)
            for name in ("score", "encode", "decode", "reconstruct", "interpolate", "sample")
            if name in self.manifest.operations
        }

    def __repr__(self) -> str:
        return f"<latentd model {self.name!r}, version {self.version}, on {self.graphs.choice}>"

    @property
    def threshold(self) -> float:
        """The score from which rows are flagged, at the model's own false-alarm rate."""
        return self._scoring.p_values.threshold(self.manifest.calibration.false_alarm_rate)

    def require_version(self, version: str | None) -> None:
        if version and version != self.version:
            raise ModelChanged(f"{self.name} is now version {self.version}, not {version:.40}")

    def prepare(self, call: Call[Any]) -> Work:
        prepare = self._preparers.get(call.method)
        if prepare is None:
            raise Unsupported(
                f"{self.name} can't {call.method}: it models a backbone's features, not pixels, so it can't "
                "draw pictures. Train with --arch conv for that"
            )
        return prepare(call)

    def answer(self, call: Call[Any]) -> Result:
        if call.method == "get_model":
            return self._describe()
        step: Work | Result = self.prepare(call)
        while isinstance(step, Work):
            step = step.finish(step.stage.run(step.inputs))
        return step

    def example_calls(self, count: int) -> list[Call[Any]]:
        """A call of `count` blank rows for each stage, to check and warm the model with."""
        schema = self.manifest.schema
        rows: Rows
        if isinstance(schema, ImageSchema):
            rows = np.zeros((count, *schema.shape), schema.dtype)
            detailed = operations.score(rows, heatmap=True)
        else:
            rows = Table({column.name: Cells([None] * count) for column in schema.columns}, count)
            detailed = operations.score(rows, explain=1)
        calls: list[Call[Any]] = [operations.score(rows), detailed, operations.encode(rows), operations.sample(count)]
        return [call for call in calls if call.method in self._preparers]

    def _describe(self) -> ModelInfo:
        manifest, schema = self.manifest, self.manifest.schema
        columns = [] if isinstance(schema, ImageSchema) else schema.columns
        return ModelInfo(
            name=self.name,
            model_version=self.version,
            operations=list(manifest.operations),
            input="image" if isinstance(schema, ImageSchema) else "table" if self.takes_table else "array",
            shape=list(schema.shape or []),
            dtype=schema.dtype if isinstance(schema, ImageSchema) else "float64",
            columns=[column.name for column in columns],
            text_columns=[column.name for column in columns if isinstance(column, CategoryColumn)],
            latent_size=manifest.latent_size,
            labels=list(manifest.labels.classes),
            conditional=manifest.labels.conditional,
            label_column=manifest.labels.column,
            normal_labels=list(manifest.labels.normal),
            false_alarm_rate=manifest.calibration.false_alarm_rate,
            device=self.device,
            decimal=manifest.settings.get("decimal") or "",
            time_columns=[],
            group_column="",
        )
