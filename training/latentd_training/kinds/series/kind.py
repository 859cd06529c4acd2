"""Series: a table's whole model, and a graph for windows beside it."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from latentd.errors import InvalidInput
from latentd.numerals import Marks
from latentd.rows import Table
from latentd.values import listing, match_name, require_name
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import WINDOW_SCORER
from latentd_runtime.kinds.series.order import Groups, groups_of
from latentd_runtime.kinds.series.schema import SeriesSchema, Time
from latentd_runtime.kinds.series.times import Times
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.columns import NumberCodec
from latentd_runtime.kinds.table.schema import CategoryColumn, NumberColumn
from latentd_training.data.feedback import Feedback
from latentd_training.data.given import Given
from latentd_training.kinds.base import Trained
from latentd_training.kinds.fleet.kind import FleetKind
from latentd_training.kinds.series import fitting, time_columns
from latentd_training.kinds.series.readings import choose_readings
from latentd_training.kinds.series.timeline import MOST_READINGS, Timeline
from latentd_training.kinds.table.column_roles import ROW_COUNTER
from latentd_training.kinds.table.kind import TableKind
from latentd_training.kinds.table.number_columns import number_column

log = logging.getLogger("latentd")

_FEWEST_ROWS = 100
_MOST_DISORDER = 0.05
_LEAST_DEPENDENT_SHARE = 0.25


class _Found(NamedTuple):
    time: Time
    times: Times
    timeline: Timeline


class SeriesKind(TableKind):
    guessing_effort = 0.25  # its own causes come from its past, and its rows are seldom filled or drawn

    def __init__(self, table: TableKind, found: _Found, group: str, groups: Groups) -> None:
        vars(self).update(vars(table))
        self._timeline, self._keys = found.timeline, groups.keys
        schema = SeriesSchema(
            **msgspec.structs.asdict(table.schema),
            time=found.time,
            group=group,
            step=found.timeline.step,
            gap=found.timeline.gap,
            totals=tuple(_even_totals(table, found.timeline)),
        )
        tensor = TableCodec(schema.with_totals).read(self.examples.rows).checked() if schema.totals else self.tensor
        self.series = fitting.describe(schema, tensor, found.times, found.timeline, groups.keys)
        log.warning("%s --time none judges each row alone", self.series.schema.describe())

    def warn_of_left_out(self, *used: str) -> None:
        schema = self.series.schema
        super().warn_of_left_out(*used, *schema.time.columns, *(column.name for column in schema.totals))

    def take_feedback(self, feedback: Feedback, group: str = "") -> None:
        raise InvalidInput("verdicts are on single rows, and this is a series; with --time none it learns from them")

    def completed(self, files: ModelFiles, trained: Trained) -> ModelFiles:
        files = super().completed(files, trained)
        graph, learned = fitting.fit(*self.series, self._timeline, self._keys, self.settings)
        manifest = msgspec.structs.replace(files.manifest, schema=self.series.schema, series=learned)
        return replace(files, manifest=manifest, graphs={**files.graphs, WINDOW_SCORER: graph})


def read_table(given: Given) -> TableKind:
    """As a series if --time names its time, or if one shows."""
    settings, first = given.settings, given.first.rows
    earlier = given.earlier.schema if given.earlier else None
    if not settings.group and (settings.time == "none" or (settings.time == "auto" and not isinstance(first, Table))):
        return TableKind(given)
    if not isinstance(first, Table) or given.first.unnamed:
        if settings.time == "auto" and not settings.group:
            return TableKind(given)
        raise InvalidInput("--time and --group need a table whose columns have names")
    with given.first.placing_errors():
        group = require_name(settings.group, first.columns) if settings.group else ""
        stated = None if settings.time in ("auto", "none") else time_columns.named(first, settings.time)
        if settings.time == "auto" and isinstance(earlier, SeriesSchema):
            columns = [require_name(name, first.columns) for name in earlier.time.columns]
            stated = msgspec.structs.replace(earlier.time, columns=columns)
    apart = [*(stated.columns if stated else ()), *filter(None, [group])]
    if len(set(apart)) < len(apart):
        raise InvalidInput("it can't be both the time and the group", column=group or apart[0])
    table = TableKind(replace(given, settings=msgspec.structs.replace(settings, ignore=[*settings.ignore, *apart])))
    table.settings, rows = settings, table.examples.rows
    assert isinstance(rows, Table)
    groups = groups_of(rows.columns[group] if group else None, len(rows))
    if stated:
        found: _Found | None = _stated(table, rows, stated, groups)
    else:  # an earlier model of rows alone stays one, as do the textbook scores
        found = (
            None if earlier or settings.score != "auto" or settings.time == "none" else _detected(table, rows, groups)
        )
    if found:
        return SeriesKind(table, found, group, groups)
    return FleetKind(table, group) if group else table


def _even_totals(table: TableKind, timeline: Timeline) -> list[NumberColumn]:
    """Rising columns that a table takes for row counters, though they are not whole numbers."""
    rows, totals = table.examples.rows, []
    assert isinstance(rows, Table)
    for name in (name for name, reason in table.schema.left_out.items() if reason == ROW_COUNTER):
        column = NumberColumn(name, 0, 1, 0, 0, marks=table.examples.marks.get(name, Marks()))
        values = np.asarray(NumberCodec(column, set(map(str, table.settings.missing))).read(rows.columns[name]), float)
        if not np.isinf(values).any() and (values % 1 > 0).any() and (np.diff(values[timeline.rows]) > 0).mean() > 0.5:
            totals.append(number_column(name, values, [], "", column.marks))
    return totals


def _stated(table: TableKind, rows: Table, time: Time, groups: Groups) -> _Found:
    if table.settings.score != "auto":
        raise InvalidInput(f"--score {table.settings.score} judges rows alone, so it goes with --time none")
    time, times = time_columns.read_times(rows, time, table.settings.missing)
    if times.errors and not table.settings.skips_bad_rows:
        raise table.examples.place(times.errors[min(times.errors)])
    timeline = Timeline.of(times, groups)
    if problem := _unfit(table, timeline):
        raise InvalidInput(f"{problem}; --time none judges each row alone", column=time.columns[0])
    if machine := _machine_column(table, timeline):
        log.warning("times repeat, once for each %r: if those are machines, add --group %s", machine, machine)
    return _Found(time, times, timeline)


def _detected(table: TableKind, rows: Table, groups: Groups) -> _Found | None:
    reasons = []
    for candidate in time_columns.candidates(rows, table.schema.left_out):
        time, times = time_columns.read_times(rows, candidate, table.settings.missing)
        timeline = Timeline.of(times, groups)
        if timeline.disorder > _MOST_DISORDER or 2 * len(timeline.rows) < len(rows):
            continue
        if times.errors and not table.settings.skips_bad_rows:
            reason = f"a time can't be read ({table.examples.place(times.errors[min(times.errors)])})"
        elif machine := _machine_column(table, timeline):
            reason = f"times repeat, once for each {machine!r}; if those are machines, add --group {machine}"
        elif not (reason := _unfit(table, timeline)) and not table.settings.group and not _resemble(table, timeline):
            reason = f"they don't resemble the rows before them; --time {','.join(time.columns)} makes a series anyway"
        if not reason:
            return _Found(time, times, timeline)
        reasons.append(f"the rows are in the order of {listing(time.columns)}, but are judged alone: {reason}")
    if reasons:
        log.warning("%s", reasons[0])
    return None


def _unfit(table: TableKind, timeline: Timeline) -> str:
    if (count := int((timeline.steps >= 0).sum()) + 1) < _FEWEST_ROWS:
        return f"a series needs at least {_FEWEST_ROWS} rows that follow one another, and there are {count}"
    if not timeline.step:
        return "all rows have the same time"
    if (count := len(choose_readings(table.schema.columns, table.tensor)[0])) > MOST_READINGS:
        return f"a series may have {MOST_READINGS} readings, and this has {count}"
    return ""


def _resemble(table: TableKind, timeline: Timeline) -> bool:
    depends = timeline.dependence(table.tensor)
    numbers = [isinstance(column, NumberColumn) for column in table.schema.columns]
    judged = (some[~np.isnan(some)] for some in (depends, depends[numbers]))
    # Rows that come by a steady clock are a log, and then one such column is sign enough.
    if np.mean(timeline.steps == timeline.step) > 0.9 and ((depends == 1).any() or _even_totals(table, timeline)):
        return True
    return any(len(some) and some.mean() >= _LEAST_DEPENDENT_SHARE for some in judged)


def _machine_column(table: TableKind, timeline: Timeline) -> str | None:
    """Where most times repeat: a column that tells the rows of each time apart."""
    rows = table.examples.rows
    if timeline.repeats() < 0.4 or not isinstance(rows, Table):
        return None
    moments, told = np.cumsum(timeline.steps != 0), [*table.settings.ignore, table.settings.label_column or ""]
    texts = [column.name for column in table.schema.columns if isinstance(column, CategoryColumn)]
    for name in dict.fromkeys([*texts, *rows.columns]):
        keys, codes = groups_of(rows[:5000].columns[name], min(len(rows), 5000))
        if not match_name(name, told) and 1 < len(keys) <= len(codes) / 4:
            keys, codes = groups_of(rows.columns[name], len(rows))
            if len(np.unique(moments * len(keys) + codes[timeline.rows])) > 0.99 * len(moments):
                return name
    return None
