"""A table's rows to the tensor that its graphs take, and back."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from itertools import pairwise
from typing import Any

import numpy as np

from latentd.errors import InvalidInput
from latentd.results import Cause, UserRows
from latentd.rows import Array, Cells, Column, Rows, Table
from latentd.values import key_of, listing, number_of, require_name
from latentd_runtime.inputs import Tensorised, batch_shape, describe, rows_where
from latentd_runtime.kinds.table.columns import CategoryCodec, ColumnCodec, NumberCodec, cell_at, typed_text
from latentd_runtime.kinds.table.schema import UNSEEN, NumberColumn, TableSchema


class TableCodec:
    def __init__(self, schema: TableSchema) -> None:
        self.schema = schema
        markers = {key for marker in schema.missing if (key := key_of(marker))}
        self._codecs: list[ColumnCodec] = [
            NumberCodec(column, markers) if isinstance(column, NumberColumn) else CategoryCodec(column, markers)
            for column in schema.columns
        ]
        self._names = np.array([column.name for column in schema.columns], object)
        all_numbers = all(isinstance(column, NumberColumn) for column in schema.columns)
        self._takes_array_as_is = (
            all_numbers
            and not any(number_of(key) is not None for key in markers)
            and len(schema.columns) == math.prod(schema.shape or [0])
        )
        # In an array that had no gaps in training, NaN is far more likely a bug than a missing value.
        self._refuses_nan = schema.shape is not None and not any(column.has_missing for column in schema.columns)
        self._names_among = functools.lru_cache(maxsize=16)(self._match_names)

    def read(self, rows: Rows, mark_bad_rows: bool = False, takes_nan: bool = False) -> Tensorised:
        if not len(rows):
            return Tensorised(np.empty((0, len(self._codecs))), {})
        if self._takes_array_as_is and isinstance(rows, np.ndarray):
            tensor = np.ascontiguousarray(self._flattened(rows), np.float64)
        else:
            by_column = np.empty((len(self._codecs), len(rows)))
            for index, (codec, column) in enumerate(zip(self._codecs, self.columns(rows), strict=True)):
                by_column[index] = codec.read(column)
            tensor = np.ascontiguousarray(by_column.T)
        strict = self._refuses_nan and not takes_nan and isinstance(rows, np.ndarray)
        bad = ~np.isfinite(tensor) if strict else np.isinf(tensor)
        if not bad.any():
            return Tensorised(tensor, {})
        columns, errors = self.columns(rows), {}
        for row in rows_where(bad, mark_bad_rows):
            index = int(bad[row].argmax())
            codec, cell = self._codecs[index], cell_at(columns[index], row)
            is_nan = math.isnan(tensor[row, index])
            problem = "NaN is not a valid value: the training array had none" if is_nan else codec.problem(cell)
            errors[row] = InvalidInput(problem, row, codec.name)
        return Tensorised(np.where(bad, np.nan, tensor), errors)

    def read_cell(self, index: int, cell: Any) -> float:
        codec = self._codecs[index]
        if math.isinf(value := float(codec.read(Cells([cell]))[0])):
            raise InvalidInput(codec.problem(cell), column=codec.name)
        return value

    def write(self, tensor: Array, rounded: bool = False, but: Collection[int] = ()) -> UserRows:
        """`rounded` keeps each number to the precision that the data has, but for those of some columns."""
        codecs = enumerate(self._codecs)
        return self._as_rows(
            {codec.name: codec.write(tensor[:, at], rounded and at not in but) for at, codec in codecs}
        )

    def rounded(self, tensor: Array) -> Array:
        return np.stack([codec.rounded(values) for codec, values in zip(self._codecs, tensor.T, strict=True)], 1)

    def write_filled(self, rows: Rows, read: Array, filled: Array) -> UserRows:
        """`read` is what the rows were read as, and `filled` the same without gaps."""
        columns, typed = {}, self.columns(rows) if len(rows) else [Cells([])] * len(self._codecs)
        for index, codec in enumerate(self._codecs):
            if isinstance(codec, CategoryCodec):
                columns[codec.name] = codec.with_given(typed[index], read[:, index], filled[:, index])
            else:
                columns[codec.name] = codec.write(filled[:, index], False)
        return self._as_rows(columns)

    def _as_rows(self, columns: dict[str, Array]) -> UserRows:
        shape = self.schema.shape
        if shape is None:
            return columns
        array = np.stack(list(columns.values()), axis=1).astype(np.float64, copy=False)
        return array.reshape(len(array), *shape) if math.prod(shape) == len(columns) else array

    def causes(self, rows: Rows, tensor: Array, blame: Array, expected: Array, count: int) -> list[list[Cause]]:
        if not len(tensor):
            return []
        worst = np.argsort(-blame, axis=1, kind="stable")[:, :count]
        places, columns = np.arange(len(worst)).repeat(worst.shape[1]), worst.ravel()
        return self.causes_at(rows, tensor, places, columns, expected[places, columns])

    def causes_at(
        self, rows: Rows, tensor: Array, places: Array, columns: Array, *estimates: Array
    ) -> list[list[Cause]]:
        """For cells in row order. The estimates are their expected values and, if known, their lows and highs."""
        parts = np.empty((1 + len(estimates), len(places)), object)
        for index in set(columns.tolist()):
            codec, own = self._codecs[index], np.flatnonzero(columns == index)
            values = tensor[places[own], index]
            parts[0, own] = codec.shown(values)
            for part, estimate in zip(parts[1:], estimates, strict=True):
                part[own] = codec.shown(estimate[own], is_estimate=len(estimates) == 1)
            if isinstance(codec, CategoryCodec) and (unseen := own[values == UNSEEN]).size:
                column = self.columns(rows)[index]
                parts[0, unseen] = [typed_text(column, row) for row in places[unseen]]
        causes = list(map(Cause, self._names[columns].tolist(), *parts.tolist()))
        return [
            causes[start:stop] for start, stop in pairwise(np.searchsorted(places, np.arange(len(tensor) + 1)).tolist())
        ]

    def columns(self, rows: Rows) -> list[Column]:
        """The input's column for each of the schema's."""
        if isinstance(rows, Table):
            columns = rows.columns
            return [columns[name] for name in self._names_among(tuple(columns))]
        flat = self._flattened(rows)
        return [flat[:, position] for position in self._positions(flat.shape[1])]

    def _match_names(self, present: tuple[str, ...]) -> list[str]:
        shape, names = self.schema.shape, dict.fromkeys(present)
        trained = [*self._names, *self.schema.left_out]
        if present == tuple(map(str, range(len(present)))) and (shape is not None or all(map(str.isdecimal, trained))):
            return [str(position) for position in self._positions(len(present))]
        if shape is not None and self._codecs[0].name not in names:
            raise InvalidInput(
                f"this model was trained on unnamed numbers, so it expects an array {batch_shape(shape)} "
                "or a file without a header, not named columns"
            )
        return [require_name(codec.name, names) for codec in self._codecs]

    def _positions(self, width: int) -> list[int]:
        """Unnamed rows may hold every column that training saw, or just those that the model uses."""
        if width == len(self._codecs):
            return list(range(width))
        if width != math.prod(self.schema.shape or [len(self._codecs) + len(self.schema.left_out)]):
            raise InvalidInput(f"expected {len(self._codecs)} columns, got {width}")
        return [int(codec.name) for codec in self._codecs]

    def _flattened(self, rows: Rows) -> Array:
        shape = self.schema.shape
        if shape is None:
            names = listing([codec.name for codec in self._codecs])
            raise InvalidInput(f"expected a table with the named columns {names}, got {describe(rows)}")
        if not isinstance(rows, np.ndarray) or list(rows.shape[1:]) not in (shape, [len(self._codecs)]):
            raise InvalidInput(f"expected an array of numbers {batch_shape(shape)}, got {describe(rows)}")
        return rows.reshape(len(rows), -1)
