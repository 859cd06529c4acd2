"""Tables: each item with its line, its causes and its cells."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

import numpy as np

from latentd.packing import pack_column
from latentd.results import Cause, Scores
from latentd.rows import Array, Table, take, take_column
from latentd.values import match_name, text_of
from latentd_files.blocks import Block
from latentd_report.kinds import table_insides
from latentd_report.kinds.drift import changed_columns
from latentd_report.parts import Section, shown
from latentd_report.subject import Subject
from latentd_report.view import Details, View
from latentd_runtime.kinds.table.schema import DATE, DATE_PARTS, NumberColumn, TableSchema
from latentd_runtime.model import Model

CAUSES = 3
_MOST_ITEMS = 20_000
_MOST_CELLS = 400_000
_NAMING = ("an identifier", "a row counter")


class TableView(View):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.schema, facts = cast(TableSchema, model.manifest.schema), model.kind.facts
        left_out = self.schema.left_out
        self._names = [name for why in _NAMING for name in left_out if left_out[name] == why][:1]
        self._names += filter(None, [facts.group_column])
        self._times = facts.time_columns or [
            name for name in left_out if left_out[name] in (DATE, *DATE_PARTS.values())
        ]
        self.beside = [*self._names, *self._times]
        self.feedback_columns = list(
            dict.fromkeys([*facts.columns, *filter(None, [facts.group_column]), *facts.time_columns])
        )
        self.most_items = min(_MOST_ITEMS, max(100, _MOST_CELLS // len(self.feedback_columns)))

    def score(self, block: Block, tensor: Array) -> Scores:
        return self.model.score(block.rows)

    def causes(self, block: Block, rows: Array, scores: Scores) -> list[list[Cause]]:
        return self.model.score(take(block.rows, rows), explain=CAUSES).causes or []

    def details(self, block: Block, rows: Array, tensor: Array, scores: Scores) -> list[Details]:
        # A number goes as the model read it, so that a file of verdicts has one decimal mark.
        numbers = {column.name: at for at, column in enumerate(self.schema.columns) if isinstance(column, NumberColumn)}
        cells = {name: _typed(block, name, rows) for name in {*self.feedback_columns, *self.beside} - set(numbers)}
        cells |= {name: tensor[rows, at] for name, at in numbers.items()}
        places = (block.first_row + rows if block.lines is None else block.lines[rows]).tolist()
        unit, file, causes = "row" if block.lines is None else "line", block.source, self.causes(block, rows, scores)

        def details(at: int) -> dict[str, Any]:
            return {
                "file": file,
                "unit": unit,
                "line": places[at],
                "name": " ".join(text_of(cells[name][at]) for name in self._names).strip(),
                "time": " ".join(text_of(cells[name][at]) for name in self._times).strip(),
                "causes": in_words(causes[at]),
                "cells": [text_of(cells[name][at]) for name in self.feedback_columns],
            }

        return [partial(details, at) for at in range(len(rows))]

    def warnings(self, subject: Subject) -> list[str]:
        return changed_columns(self.schema, subject)

    def insides(self, subject: Subject) -> list[Section | None]:
        return table_insides.sections(subject)


def in_words(causes: list[Cause]) -> list[list[str]]:
    return [[cause.column, shown(cause.observed), shown(cause.expected), *_usual_range(cause)] for cause in causes]


def _usual_range(cause: Cause) -> list[str]:
    return [] if cause.low == cause.high else [f"{shown(cause.low)} to {shown(cause.high)}"]


def _typed(block: Block, name: str, rows: Array) -> Any:
    if match := match_name(name, block.typed):
        return pack_column(block.typed[match].take(rows)).tolist()
    has_it = match_name(name, block.rows.columns) if isinstance(block.rows, Table) else name.isdecimal()
    return take_column(block.column(name), rows).tolist() if has_it else np.full(len(rows), None)
