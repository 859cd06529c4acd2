"""Tables and arrays, whose alarms have causes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from latentd import operations
from latentd.calls import Call, Operation, Options
from latentd.errors import Unsupported
from latentd.results import Result, Scores, UserRows
from latentd.rows import Array, Cells, Column, Table
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import EXPLAINED_SCORES, EXPLAINER
from latentd_runtime.graphs import Graphs
from latentd_runtime.kinds.base import Gaps, InputFacts, Kind
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.guessing.answers import Answers, Opened
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, ColumnSchema, NumberColumn, TableSchema
from latentd_runtime.sampling import NO_LABEL
from latentd_runtime.stages import Stage, Work

_RETRAIN = "it was trained by an earlier release. Retrain it, as latentd train DATA --from MODEL --out NEW does"


class TableKind(Kind):
    sample_formats = ("parquet", "csv", "jsonl", "npy")
    int8_refusal = (
        "int8 is for models of images: a table's network is too small to gain, and its rare values would be clipped"
    )
    codec: TableCodec

    def __init__(self, files: ModelFiles, graphs: Graphs) -> None:
        super().__init__(files, graphs)
        schema = files.manifest.schema
        assert isinstance(schema, TableSchema)
        self._columns = schema.columns
        explained = EXPLAINED_SCORES if files.manifest.guessing else [*EXPLAINED_SCORES, "expected"]
        self._explaining = Stage("explain", graphs, EXPLAINER, explained, self.p_values)
        self.codec, self._parts = TableCodec(schema), (files, graphs)
        self.row_values = len(schema.columns)
        self.facts = InputFacts(
            input="table" if schema.shape is None else "array",
            shape=schema.shape or [],
            dtype="float64",
            columns=[column.name for column in schema.columns],
            text_columns=schema.text_columns,
            time_columns=[],
            group_column="",
        )

    @cached_property
    def _opened(self) -> Opened:
        return Opened(*self._parts, self.codec, self._plain)

    @property
    def _answers(self) -> Answers | None:
        """None for a model of format 1. It is not kept, as a cycle would hold a dropped model's memory on a GPU."""
        return Answers(self._opened, self.for_graphs, self.from_graphs) if self._manifest.guessing else None

    def why_not(self, operation: Operation) -> str:
        return _RETRAIN

    def fill(self, call: Call[Any]) -> Work:
        return self._answers.fill(call) if self._answers else super().fill(call)

    def draw(self, call: Call[Any], labels: Array, done: Callable[[Array, Array], Work]) -> Work | None:
        """Column by column, unless the call is about codes, or the table is too wide for that to be quick."""
        if self._answers is None:
            if call.options.given:
                raise Unsupported(f"this model can't sample with given values: {_RETRAIN}")
            return None
        if len(call.rows) or call.options.prior == "normal" or not (self._answers.has_drawer or call.options.given):
            return None
        return self._answers.sample(call, labels, None, done)

    def finish_samples(self, call: Call[Any], decoded: Array, done: Callable[[Array], Result]) -> Result | Work:
        matched = self._matched(decoded)
        if not (self._answers and (call.options.given or self._answers.has_rules)):
            return done(matched)
        labels, proposed = np.full(call.count, NO_LABEL), self.codec.rounded(matched)
        return self._answers.sample(call, labels, proposed, lambda tensor, _: done(tensor))

    def write_samples(self, call: Call[Any], tensor: Array) -> UserRows:
        return self.codec.write(tensor, rounded=True, but=self._answers.too_precise(call) if self._answers else ())

    def _matched(self, tensor: Array) -> Array:
        """Gives each number column the data's own distribution and precision, keeping the order of its values."""
        matched = tensor.copy()
        for index, column in enumerate(self._columns):
            if isinstance(column, NumberColumn) and (marginal := self._manifest.marginals.get(column.name)):
                values = np.interp(tensor[:, index], marginal.drawn, marginal.real)
                kept = np.isnan(tensor[:, index])
                for special in column.specials:
                    kept |= tensor[:, index] == special
                matched[:, index] = np.where(kept, tensor[:, index], values)
        return matched

    def impossible(self, tensor: Array) -> Array:
        found = super().impossible(tensor)
        for column, values in zip(self._columns, tensor.T, strict=True):
            if isinstance(column, NumberColumn) and column.limits:
                floor, ceiling = column.possible
                found |= ((values < floor) | (values > ceiling)) & ~np.isin(values, column.specials)
        return found

    def gaps(self, tensor: Array) -> Gaps | None:
        if tensor.min() > UNSEEN:  # false for NaN too
            return None
        missing, unseen = np.isnan(tensor).sum(axis=0).tolist(), (tensor == UNSEEN).sum(axis=0).tolist()
        return Gaps(
            {column.name: count for column, count in zip(self._columns, missing, strict=True) if count},
            {
                column.name: count
                for column, count in zip(self._columns, unseen, strict=True)
                if count and isinstance(column, CategoryColumn)
            },
        )

    def rows_of(self, tensor: Array) -> Table:
        columns = zip(self._columns, tensor.T, strict=True)
        return Table({column.name: _cells(column, values) for column, values in columns}, len(tensor))

    def example_calls(self, count: int) -> list[Call[Any]]:
        rows = Table({column.name: Cells([None] * count) for column in self._columns}, count)
        return [operations.score(rows), operations.score(rows, explain=1), operations.fill(rows)]

    def _detailed_stage(self, options: Options) -> Stage:
        if options.heatmap or options.boxes:
            raise Unsupported("heat maps and boxes are for images; a model of a table gives causes with explain")
        return self._explaining

    def _add_details(self, scores: Scores, call: Call[Any], tensor: Array, details: Sequence[Array]) -> Work | None:
        if self._answers is None:
            scores.causes = self.codec.causes(call.rows, tensor, details[0], details[1], call.options.explain)
            return None
        return self._answers.explain(scores, call, tensor, details[0])


def _cells(column: ColumnSchema, values: Array) -> Column:
    if isinstance(column, NumberColumn):
        return values
    codes = np.where(values == UNSEEN, len(column.categories), np.nan_to_num(values, nan=-1))
    return Cells([*column.categories, "(unseen)"], codes.astype(np.intp))
