"""A model in this process."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

from latentd import operations
from latentd.calls import Call, Sizes
from latentd.errors import InvalidInput, ModelChanged, RowsNotIndependent, Unsupported
from latentd.frames import html_table
from latentd.operations import Blocking
from latentd.results import ModelInfo, Result
from latentd_runtime.folder import ModelFiles
from latentd_runtime.generating import Generating
from latentd_runtime.graphs import Graphs
from latentd_runtime.kinds.choice import kind_of
from latentd_runtime.stages import Work


class Model(Blocking):
    """Thread-safe. `answer` chains prepare, run and finish; a server queues between them."""

    def __init__(self, files: ModelFiles, *, device: str = "auto", threads: int | None = None) -> None:
        self.files = files
        self._reopen = partial(Model, files, device=device, threads=threads)
        self.name = files.name
        self.version = files.version
        self.manifest = files.manifest
        self.graphs = Graphs(files, device, threads)
        self.kind = kind_of(self.manifest.schema)(files, self.graphs)
        self.codec = self.kind.codec
        self.sizes = Sizes(self.kind.row_values, self.manifest.latent_size, self.kind.effort_per_value)
        generating = Generating(files, self.graphs, self.kind)
        preparers = {
            operations.SCORE: self.kind.score,
            operations.ENCODE: generating.encode,
            operations.DECODE: generating.decode,
            operations.RECONSTRUCT: generating.reconstruct,
            operations.INTERPOLATE: generating.interpolate,
            operations.SAMPLE: generating.sample,
            operations.FILL: self.kind.fill,
        }
        self._preparers = {key: prepare for key, prepare in preparers.items() if key.name in self.manifest.operations}
        self.graphs.settle_device(
            lambda: {work.stage.file: work.inputs for work in map(self.prepare, self.example_calls(1))}
        )

    def __repr__(self) -> str:
        return f"<latentd model {self.name!r}, version {self.version}, on {self.graphs.choice}>"

    @property
    def device(self) -> str:
        return self.graphs.device

    def _repr_html_(self) -> str:
        heading, entries, _ = self.manifest.schema.summary()
        facts = [
            ("operations", ", ".join(self.manifest.operations)),
            ("false-alarm rate", f"{100 * self.manifest.calibration.false_alarm_rate:g}%"),
            ("runs on", self.graphs.choice),
        ]
        return html_table(f"latentd model {self.name}, version {self.version}", [], [*facts, (heading, ""), *entries])

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy takes the graphs along, and opens sessions of its own."""
        return self._reopen, ()

    @property
    def threshold(self) -> float:
        """The score from which rows are flagged, at the model's own false-alarm rate."""
        return self.kind.p_values.threshold(self.manifest.calibration.false_alarm_rate)

    def require_version(self, version: str | None) -> None:
        if version and version != self.version:
            raise ModelChanged(f"{self.name} is now version {self.version}, not {version:.40}")

    def prepare(self, call: Call[Any]) -> Work:
        prepare = self._preparers.get(call.operation)
        if prepare is None:
            raise Unsupported(f"{self.name} can't {call.operation.name}: {self.kind.why_not(call.operation)}")
        if call.state and not self.kind.facts.time_columns:
            raise InvalidInput(f"{self.name} judges each row alone, so it can't go on from a state")
        if call.regrouped and call.operation is operations.SCORE and self.kind.is_sequential(call):
            raise RowsNotIndependent("these rows are a series, so send each call whole")
        return prepare(call)

    def merge_key(self, call: Call[Any]) -> object:
        """Equal for calls that may be prepared as one; None for a call that must stay by itself."""
        return None if self.kind.is_sequential(call) else call.merge_key()

    def answer(self, call: Call[Any]) -> Result:
        if call.operation is operations.GET_MODEL:
            return self._describe()
        step: Work | Result = self.prepare(call)
        while isinstance(step, Work):
            step = step.finish(step.stage.run(step.inputs))
        return step

    def example_calls(self, count: int) -> list[Call[Any]]:
        """A call of `count` blank rows for each stage, to check and warm the model with."""
        calls = self.kind.example_calls(count)
        calls += [operations.encode(calls[0].rows), operations.sample(count, prior="normal"), operations.sample(count)]
        return [call for call in calls if call.operation in self._preparers]

    def _describe(self) -> ModelInfo:
        manifest = self.manifest
        return ModelInfo(
            name=self.name,
            model_version=self.version,
            operations=list(manifest.operations),
            **copy.deepcopy(self.kind.facts._asdict()),
            latent_size=manifest.latent_size,
            labels=list(manifest.labels.classes),
            conditional=manifest.labels.conditional,
            label_column=manifest.labels.column,
            normal_labels=list(manifest.labels.normal),
            false_alarm_rate=manifest.calibration.false_alarm_rate,
            device=self.device,
            decimal=manifest.settings.get("decimal") or getattr(manifest.schema, "decimal", ""),
        )
