"""Series. The model holds a table's whole model too, for rows without a time and for the other operations."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import msgspec
import numpy as np

from latentd import operations, state
from latentd.calls import Call
from latentd.errors import InvalidInput
from latentd.results import Course, Scores
from latentd.rows import Array, Cells, Rows, Table, concatenate, take
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import WINDOW_SCORER
from latentd_runtime.graphs import Graphs
from latentd_runtime.kinds.series.following import Follower
from latentd_runtime.kinds.series.judging import Judge
from latentd_runtime.kinds.series.layout import OUTPUTS
from latentd_runtime.kinds.series.limits import fit_limits, long_levels
from latentd_runtime.kinds.series.past import Pasts
from latentd_runtime.kinds.series.ranges import Ranges
from latentd_runtime.kinds.series.schema import SeriesSchema
from latentd_runtime.kinds.series.scoring import Scoring, Steps
from latentd_runtime.kinds.series.times import TimeCodec
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.kind import TableKind
from latentd_runtime.manifest import Manifest
from latentd_runtime.stages import Stage, Work

log = logging.getLogger("latentd")


class SeriesKind(TableKind):
    def __init__(self, files: ModelFiles, graphs: Graphs) -> None:
        super().__init__(files, graphs)
        schema, learned = files.manifest.schema, files.manifest.series
        assert isinstance(schema, SeriesSchema)
        if learned is None or WINDOW_SCORER not in files.graphs:
            raise InvalidInput(f"the model is of a series, but lacks {WINDOW_SCORER} or its description's `series`")
        self.schema, self.learned = schema, learned
        self.times = TimeCodec(schema.time, schema.missing)
        self.series_codec = TableCodec(schema.with_totals)
        self.follower = Follower(schema, learned)
        self.judge = Judge(self.follower.layout, learned)
        self.ranges = Ranges(schema, learned, files.manifest.settings.get("range") or [])
        self.pasts = Pasts(schema, learned, files.graphs[WINDOW_SCORER])
        self.windows = Stage("series", graphs, WINDOW_SCORER, OUTPUTS)
        self.facts = self.facts._replace(
            input="series",
            columns=[column.name for column in schema.with_totals.columns],
            time_columns=schema.time.columns,
            group_column=schema.group,
        )

    def is_sequential(self, call: Call[Any]) -> bool:
        return call.operation is operations.SCORE and not call.options.alone and bool(self.times.columns_in(call.rows))

    def score(self, call: Call[Any]) -> Work:
        columns = None if call.options.alone else self.times.columns_in(call.rows)
        if columns is None or not len(call.rows):
            return self._without_time(call, columns is not None)
        if call.options.heatmap or call.options.boxes:
            self._detailed_stage(call.options)
        scoring = Scoring(self, call, columns)
        steps = scoring.steps()
        # Where every row is bad, there is no step.
        return Work(self.windows, next(steps, ()) or self._no_rows(), partial(self._go_on, call, scoring, steps))

    def _go_on(self, call: Call[Any], scoring: Scoring, steps: Steps, outputs: Sequence[Array]) -> Scores | Work:
        try:
            return Work(self.windows, steps.send(outputs), partial(self._go_on, call, scoring, steps))
        except StopIteration:
            rate = call.options.false_alarm_rate or self._manifest.calibration.false_alarm_rate
            return scoring.result(self._version, rate)

    def calibrated_in_order(self, manifest: Manifest, parts: Sequence[Rows]) -> Manifest:
        timed = [part for part in parts if self.times.columns_in(part)]
        if not timed:
            log.warning("the data has no time, so only the threshold for rows without one is new")
            return manifest
        rows = concatenate(timed)
        rows = take(rows, np.argsort(self.times.read(self.times.columns_in(rows) or []).ticks, kind="stable"))
        steps, seen = Scoring(self, operations.score(rows), self.times.columns_in(rows) or []).steps(), []
        with suppress(StopIteration):
            inputs = next(steps)
            while True:
                outputs = self.windows.run(inputs)
                seen.append((outputs[OUTPUTS.index("terms")], inputs[2][:, 0], long_levels(inputs[0]).copy()))
                inputs = steps.send(outputs)
        terms, known, levels = map(np.concatenate, zip(*seen, strict=True))
        limits = fit_limits(self.follower.layout, terms, known, levels, known, manifest.calibration.false_alarm_rate)
        return msgspec.structs.replace(manifest, series=msgspec.structs.replace(self.learned, limits=limits))

    def baselines_of(self, keys: Sequence[str], codes: Array) -> tuple[Array, Array]:
        """Each row's centres and scales, as training left them."""
        baselines = [self.learned.baselines.get(key, self.learned.fleet) for key in keys]
        return np.array([own.centres for own in baselines])[codes], np.array([own.scales for own in baselines])[codes]

    def example_calls(self, count: int) -> list[Call[Any]]:
        calls = super().example_calls(count)
        assert isinstance(calls[0].rows, Table)
        cells = dict(zip(self.schema.time.columns, self.times.example_cells(), strict=True))
        cells |= dict.fromkeys(filter(None, [self.schema.group, *(column.name for column in self.schema.totals)]))
        columns = calls[0].rows.columns | {name: Cells([cell] * count) for name, cell in cells.items()}
        return [calls[0], operations.score(Table(columns, count)), *calls[1:]]

    def _without_time(self, call: Call[Any], is_series: bool) -> Work:
        """The state comes back as it is."""
        if call.state is None and not is_series:
            return super().score(call)
        stored = state.unpack(call.state)
        self.pasts.read(list(stored), stored)
        return _with_state(super().score(call), state.pack(stored))

    def _no_rows(self) -> Sequence[Array]:
        centre, scale = self.baselines_of([""], np.zeros(0, int))
        return self.follower.lone(
            np.zeros((0, len(self.facts.columns))), np.zeros(0, int), np.zeros(0, bool), centre, scale
        )


def _with_state(work: Work, packed: bytes) -> Work:
    def finish(outputs: Sequence[Array]) -> Scores | Work:
        step = cast(Scores | Work, work.finish(outputs))
        if isinstance(step, Work):
            return _with_state(step, packed)
        step.state, step.incidents, step.course = packed, [], Course(False, np.nan, 0, [])
        return step

    return replace(work, finish=finish)
