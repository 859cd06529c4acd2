"""What a job does to each block: one output row for each input row."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa

from latentd.errors import InvalidInput
from latentd.operations import Blocking, fill
from latentd.results import Cause, Codes, Decoded, ModelInfo, Scores, UserRows, cause_columns, range_columns
from latentd.rows import Array, Images, take
from latentd.values import name_key, require_name, text_of
from latentd_batch.heatmaps import Heatmaps
from latentd_files.blocks import Block, ReadPlan

Score: TypeAlias = Callable[..., Scores]
Answer: TypeAlias = Scores | Codes | Decoded


@dataclass(frozen=True)
class Task:
    """Everything that decides a job's output, beside its model and inputs."""

    operation: Literal["score", "encode", "fill"]
    keep: tuple[str, ...] = ()  # COLUMN or COLUMN=NAME
    explain: int = 0
    heatmaps: str | None = None
    false_alarm_rate: float | None = None
    on_bad_row: str = "fail"
    seed: int | None = None
    boxes: bool = False


class Counts(NamedTuple):
    rows: int = 0
    anomalies: int = 0
    bad_rows: int = 0

    @staticmethod
    def of(table: Any) -> Counts:
        after_kept = table.column_names[table.column_names.index("model_version") :]
        if "anomaly" not in after_kept or table["anomaly"].type != pa.bool_():
            return Counts(len(table))
        flags = table["anomaly"]
        return Counts(len(table), len(flags.filter(flags)), flags.null_count)

    @staticmethod
    def total(parts: Iterable[Counts]) -> Counts:
        return Counts(*map(sum, zip(*parts, strict=True)))

    def plus(self, other: Counts) -> Counts:
        return Counts.total([self, other])


class Worker:
    def __init__(self, model: Blocking, task: Task, heatmaps: Heatmaps | None) -> None:
        self.info = model.info()
        self.model = model
        self._task = task
        self._heatmaps = heatmaps
        self._kept = [_parsed(spec) for spec in task.keep]
        self.plan = ReadPlan.by(self.info, [column for column, _ in self._kept])
        own = list(map(name_key, self._result_columns(self._run([]))))  # an empty call checks the options
        taken = {"source", "row", "model version", *own}
        for column, name in self._kept:
            if name_key(name) in taken:
                raise InvalidInput(
                    f"the output already has a column called {name!r}; rename it with --keep '{column}=NAME'"
                )
            taken.add(name_key(name))

    def process(self, block: Block) -> Any:
        return self.table_of(block, self.answer(block))

    def answer(self, block: Block, score: Score | None = None, only: Array | None = None) -> Answer:
        """For the block's rows, or for those at the indexes `only`. A tracker's `score` stands in for the model's."""
        if block.errors and self._task.on_bad_row == "fail":
            with block.placing_errors():
                self._run(block.rows[: min(block.errors)])  # an earlier row's error comes first
                block.raise_first_error()
        with block.placing_errors(only):
            result = self._run(block.rows if only is None else take(block.rows, only), score, block.first_row)
        if isinstance(result, Scores):
            for row, error in block.errors.items():
                for place in [row] if only is None else np.flatnonzero(only == row).tolist():
                    result.mark(place, error)
            if self._heatmaps:
                self._heatmaps.write(block, result)
        return result

    def table_of(self, block: Block, result: Answer, only: Array | None = None) -> Any:
        with block.placing_errors():
            kept = {name: _kept_column(block, column) for column, name in self._kept}
        count = len(block.rows)
        if isinstance(block.rows, Images):
            source, rows = pa.array(block.rows.names, pa.string()), block.pages
        else:
            source, rows = pa.repeat(block.source, count), np.arange(block.first_row, block.first_row + count)
        places = {"source": source, "row": rows, **kept}
        if only is not None:
            places = {name: column.take(only) for name, column in places.items()}
        places["model_version"] = pa.repeat(result.model_version, len(places["source"]))
        results = self._result_columns(result)
        return pa.table({**{_unlike(name, results): column for name, column in places.items()}, **results})

    def _run(self, rows: Any, score: Score | None = None, first_row: int = 0) -> Answer:
        task = self._task
        if task.operation == "fill":
            return cast(Decoded, self.model.answer(fill(rows, task.seed, offset=first_row)))
        if task.operation == "encode":
            return self.model.encode(rows)
        return (score or self.model.score)(
            rows,
            explain=task.explain,
            heatmap=bool(task.heatmaps),
            boxes=task.boxes,
            on_bad_row=task.on_bad_row,
            false_alarm_rate=task.false_alarm_rate,
        )

    def _result_columns(self, result: Answer) -> dict[str, Any]:
        if isinstance(result, Decoded):
            return arrow_columns(result.rows, self.info)
        if isinstance(result, Codes):
            return result.columns()
        bad = np.isnan(result.p_value) if result.error is not None else None
        names = ("score", "p_value", "anomaly", "reconstruction_error")
        columns = {name: pa.array(getattr(result, name), mask=bad) for name in names}
        causes, ranks = result.causes or (), min(self._task.explain, len(self.info.columns))
        columns |= cause_texts(causes, ranks)
        if result.boxes is not None:
            columns["boxes"] = pa.array(map(json.dumps, result.boxes), pa.string())
        if result.error is not None:
            columns["error"] = pa.array(result.error, pa.string())
        return columns | {name: pa.array(ends, pa.float64()) for name, ends in range_columns(causes, ranks).items()}


def cause_texts(causes: Sequence[Sequence[Cause]], ranks: int) -> dict[str, Any]:
    texts, blamed = {}, list[Any]()
    for name, values in cause_columns(causes, ranks).items():
        blamed = values if name.startswith("cause") else blamed
        cells = [
            None if column is None else text_of(value) or "missing"
            for column, value in zip(blamed, values, strict=True)
        ]
        texts[name] = pa.array(cells, pa.string())
    return texts


def arrow_columns(rows: UserRows, info: ModelInfo) -> dict[str, Any]:
    if not isinstance(rows, dict):
        rows = dict(zip(info.columns, rows.reshape(-1, len(info.columns)).T, strict=True))
    return {
        name: pa.array(column, pa.string() if column.dtype == object else None, from_pandas=True)
        for name, column in rows.items()
    }


def _unlike(name: str, taken: Collection[str]) -> str:
    """Filled columns keep their names, so where one is called `source`, the job's own becomes `_source`."""
    return _unlike(f"_{name}", taken) if name in taken else name


def _parsed(keep: str) -> tuple[str, str]:
    column, equals, name = keep.rpartition("=")
    if equals and not (column and name):
        raise InvalidInput(f"--keep takes COLUMN or COLUMN=NAME, not {keep!r}")
    return (column, name) if equals else (keep, keep)


def _kept_column(block: Block, name: str) -> Any:
    if block.typed:
        typed = block.typed[require_name(name, block.typed)]
        return typed.cast(typed.type.value_type) if pa.types.is_dictionary(typed.type) else typed
    column = block.column(name)
    return pa.array(column) if isinstance(column, np.ndarray) else pa.array(column.tolist(), pa.string())
