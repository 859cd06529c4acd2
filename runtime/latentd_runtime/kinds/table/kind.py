"""Tables and arrays, whose alarms have causes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentd import operations
from latentd.calls import Call, Options
from latentd.errors import Unsupported
from latentd.results import Scores, UserRows
from latentd.rows import Array, Cells, Column, Table
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import EXPLAINED_SCORES, EXPLAINER
from latentd_runtime.graphs import Graphs
from latentd_runtime.kinds.base import Gaps, InputFacts, Kind
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, ColumnSchema, NumberColumn, TableSchema
from latentd_runtime.stages import Stage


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
        self._explaining = Stage("explain", graphs, EXPLAINER, EXPLAINED_SCORES, self.p_values)
        self.codec = TableCodec(schema)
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

    def write_samples(self, tensor: Array) -> UserRows:
        """Gives each number column the data's own distribution and precision, keeping the order of its values."""
        matched = tensor.copy()
        for index, column in enumerate(self._columns):
            if isinstance(column, NumberColumn) and (marginal := self._manifest.marginals.get(column.name)):
                values = np.interp(tensor[:, index], marginal.drawn, marginal.real)
                kept = np.isnan(tensor[:, index])
                for special in column.specials:
                    kept |= tensor[:, index] == special
                matched[:, index] = np.where(kept, tensor[:, index], values)
        return self.codec.write(matched, rounded=True)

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
        return [operations.score(rows), operations.score(rows, explain=1)]

    def _detailed_stage(self, options: Options) -> Stage:
        if options.heatmap:
            raise Unsupported("heat maps are for images; a model of a table gives causes with explain")
        return self._explaining

    def _add_details(self, scores: Scores, call: Call[Any], tensor: Array, details: Sequence[Array]) -> None:
        scores.causes = self.codec.causes(call.rows, tensor, details[0], details[1], call.options.explain)


def _cells(column: ColumnSchema, values: Array) -> Column:
    if isinstance(column, NumberColumn):
        return values
    codes = np.where(values == UNSEEN, len(column.categories), np.nan_to_num(values, nan=-1))
    return Cells([*column.categories, "(unseen)"], codes.astype(np.intp))
