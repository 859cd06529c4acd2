"""The JSON Lines reader, and the blocks of formats that store some cells as numbers and others as text."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentd.errors import InvalidInput
from latentd.rows import Cells, Table
from latentd.values import name_key
from latentd_files.blocks import EMPTY, MOST_COLUMNS, NOTES, PADDING, Block, ReadPlan, Skipped
from latentd_files.cells import BlockMaker
from latentd_files.sources import Source
from latentd_files.text import runs_of_lines


class Stored(str):
    """The text of a cell that its file stores as a number. No decimal mark of the file's bears on it."""

    __slots__ = ()


class MixedBlockMaker(BlockMaker):
    """Takes each column as a list of text, None and stored numbers: `Stored` or, being quicker to make, bytes."""

    def block(self, typed: Mapping[str, Any]) -> Block:
        stored, texts, whole = {}, {}, {}
        for name, cells in typed.items():
            whole[name] = texts[name] = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())
            if (
                self.plan.makes_rows_of(name)
                and not self.plan.is_text(name)
                and (kinds := set(map(type, cells))) & {Stored, bytes}
            ):
                mask = pa.array([type(cell) is not str for cell in cells]) if str in kinds else True
                stored[name] = np.asarray(pc.if_else(mask, whole[name], None).cast(pa.float64()))
                texts[name] = pc.if_else(mask, None, whole[name])
        block = super().block(texts)
        assert isinstance(block.rows, Table)
        for name, numbers in stored.items():
            column, is_stored = block.rows.columns[name], ~np.isnan(numbers)
            if isinstance(column, Cells):
                pairs = zip(is_stored, numbers.tolist(), column.tolist(), strict=True)
                block.rows.columns[name] = Cells([number if use else text for use, number, text in pairs])
            else:
                block.rows.columns[name] = np.where(is_stored, numbers, column)
        block.typed = {**block.typed, **whole}
        return block


_JSON = json.JSONDecoder(parse_int=str.encode, parse_float=str.encode, parse_constant=str)


def read(source: Source, plan: ReadPlan, skipped: Skipped) -> Iterator[Block]:
    """A key that a line lacks is a missing value, as Spark and others write them."""
    maker, keys, first_line = MixedBlockMaker(source, plan), _Keys(), 1
    for text, share in runs_of_lines(source):
        if not maker.rows and text.lstrip().startswith("["):
            raise InvalidInput("expected one JSON object on each line, but it is one JSON array")
        lines, errors, numbers, records = list(io.StringIO(text, "")), {}, [], list[dict[str, Any]]()
        for number, padded in enumerate(lines, first_line):
            line = padded.strip("\0 \t\r\n\ufeff\x1a")
            if "\0" in padded:
                skipped[PADDING] += 1
            if not line or line.startswith(("//", "# ", "```")):
                skipped[NOTES if line else EMPTY] += "\0" not in padded
                continue
            if isinstance(record := _parsed(line), str):
                errors[len(records)], record = InvalidInput(f"{record} (line {number:,})", len(records)), {}
            numbers.append(number)
            records.append(record)
        first_line += len(lines)
        keys.learn(records)
        if errors and not keys.spellings:
            raise errors[0]
        if records:
            block = maker.block({name: keys.column(name, records, plan) for name in keys.spellings})
            block.progress, block.errors, block.lines = share, errors, np.array(numbers)
            yield block
    if not maker.rows:
        raise InvalidInput("the file is empty")


def _parsed(line: str) -> dict[str, Any] | str:
    """The record, or what is wrong with it."""
    try:
        record = _JSON.decode(line)
    except json.JSONDecodeError as error:
        return f"it is not valid JSON at character {error.colno}: {error.msg}"
    except RecursionError:
        return "it is nested too deeply"
    return record if isinstance(record, dict) else "expected a JSON object"


class _Keys:
    """The columns so far. Keys that differ in case or spacing are one, unless some line has them both."""

    def __init__(self) -> None:
        self.spellings: dict[str, list[str]] = {}
        self._names: dict[str, str] = {}  # by `name_key`
        self._seen: set[str] = set()

    def learn(self, records: list[dict[str, Any]]) -> None:
        for key in (key for key in dict.fromkeys(chain.from_iterable(records)) if key not in self._seen):
            self._seen.add(key)
            if len(self._seen) > MOST_COLUMNS:
                raise InvalidInput(f"it has over {MOST_COLUMNS:,} different keys, which is the limit")
            name = self._names.setdefault(name_key(key), key)
            apart = name != key and any(name in record and key in record for record in records)
            self.spellings.setdefault(key if apart else name, []).append(key)

    def column(self, name: str, records: list[dict[str, Any]], plan: ReadPlan) -> Any:
        if not plan.reads(name):
            return pa.nulls(len(records), pa.string())
        cells = [record.get(name) for record in records]
        for key in self.spellings[name][1:]:
            cells = [record.get(key, cell) for record, cell in zip(records, cells, strict=True)]
        if set(map(type, cells)) <= {str, bytes, type(None)}:
            return cells
        return [
            cell if cell is None or isinstance(cell, str | bytes) else json.dumps(cell, default=bytes.decode)
            for cell in cells
        ]
