"""One call that scores a series: its rows in order, a rectangle of them at a time, and then those that came late."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from latentd import state
from latentd.calls import Call
from latentd.results import Cause, Course, Incident, Scores
from latentd.rows import Array, Column, Table, take
from latentd.values import require_name, text_of
from latentd_runtime.kinds.series import ranges
from latentd_runtime.kinds.series.following import Followed
from latentd_runtime.kinds.series.incidents import PLAIN_BLAME, Blamed, Opened, Signs, Stretch
from latentd_runtime.kinds.series.order import by_group, follow, groups_of, rounds
from latentd_runtime.kinds.series.past import RANKED_ROWS, borrowed
from latentd_runtime.kinds.series.ranks import among_earlier
from latentd_runtime.kinds.series.schema import DAY, SECOND
from latentd_runtime.kinds.series.times import NEVER
from latentd_runtime.kinds.table.columns import cell_at

if TYPE_CHECKING:
    from latentd_runtime.kinds.series.kind import SeriesKind

# Gives the graph's inputs, and is sent its outputs.
Steps: TypeAlias = Generator[Sequence[Array], Sequence[Array], None]

_LONE_ROWS_AT_ONCE = 2048
_CAUSES = 3
_LONGEST_TEXT = 100
_PATIENCE_ROWS = 256, 2048
_UNHEARD_OF = 1 / (RANKED_ROWS + 1)  # the p-value of a row that passes all those it is ranked among


class Scoring:
    def __init__(self, kind: SeriesKind, call: Call[Any], time_columns: list[Column]) -> None:
        self._kind, self._call = kind, call
        rows, group, count = call.rows, kind.schema.group, len(call.rows)
        assert isinstance(rows, Table)
        read, self._times = kind.series_codec.read(rows, call.options.mark_bad_rows), kind.times.read(time_columns)
        self._tensor, self.errors = read.tensor, {**self._times.errors, **read.errors}
        if self.errors and not call.options.mark_bad_rows:
            raise self.errors[min(self.errors)]
        self._group_cells = rows.columns[require_name(group, rows.columns)] if group else None
        self._keys, self._codes = groups_of(self._group_cells, count)
        self._stored = state.unpack(call.state)
        self._records, self._open = kind.pasts.read(self._keys, self._stored)
        self._clocks = kind.times.clocks(self._times)
        self._closed: list[Opened] = []
        self._opened_at: list[int] = []
        self._scores, self._errors = np.zeros((2, count), np.float32)
        self._p_values, self._surprises = np.ones(count), np.zeros(count, np.float32)
        self._out_of_range = np.zeros(count, bool)
        self._causes: list[list[Cause]] | None = [[] for _ in range(count)] if call.options.explain else None

        timed, untimed = self._times.ticks != NEVER, self._times.ticks == NEVER
        if self.errors:
            timed[list(self.errors)] = untimed[list(self.errors)] = False
        (self._untimed,) = untimed.nonzero()
        self._ordered, self._newest_first = by_group(timed.nonzero()[0], self._codes, self._times.ticks)
        ticks = self._times.ticks[self._ordered]
        self._first_time = int(ticks.min()) / SECOND if len(ticks) else math.nan
        self._steps = follow(kind.schema, self._codes[self._ordered], ticks, self._records["clock"])

    def steps(self) -> Steps:
        kind, late = self._kind, self._steps < 0
        rows, after_gap = self._ordered[~late], self._steps[~late] > kind.schema.gap
        at_first = {
            group: self._records[group : group + 1].copy()[0]
            for group in set(self._codes[self._ordered[late]].tolist())
        }
        for groups, places in rounds(self._codes[rows], kind.follower.layout):
            some = rows[places]
            with borrowed(self._records, groups) as past:
                followed = kind.follower.advance(past, self._tensor[some], self._clocks[some], after_gap[places])
                self._judge(groups, past, some, followed, (yield followed.inputs))
        if len(self._untimed):
            yield from self._alone(self._untimed, *kind.baselines_of(self._keys, self._codes[self._untimed]))
        if at_first:
            yield from self._late(late, at_first)

    def result(self, version: str, false_alarm_rate: float) -> Scores:
        self._p_values[self._out_of_range] = ranges.P_VALUE
        scores = Scores(self._scores, self._p_values, self._p_values <= false_alarm_rate, self._errors, version)
        scores.causes = self._causes
        if self._call.options.mark_bad_rows:
            scores.error = [None] * len(scores)
            for row, error in self.errors.items():
                scores.mark(row, error)
        written = self._kind.pasts.write(self._keys, self._records, self._open)
        reported = self._records["seen"].tolist()
        scores.state = state.pack(
            self._stored | {key: written[key] for key, rows in zip(self._keys, reported, strict=True) if rows}
        )
        incidents = [(incident, False) for incident in self._closed]
        incidents += [(incident, True) for opened in self._open.values() for incident in opened]
        incidents.sort(key=lambda entry: (entry[0].start[0], entry[0].group or ""))
        scores.incidents = [self._shown(*entry) for entry in incidents]
        late_rows = int(np.count_nonzero(self._steps < 0))
        scores.course = Course(self._newest_first, self._first_time, late_rows, sorted(self._opened_at))
        return scores

    def _judge(self, groups: Array, past: Array, rows: Array, followed: Followed, outputs: Sequence[Array]) -> None:
        scores, errors, terms, blame, expected = (array.reshape(*rows.shape, *array.shape[1:]) for array in outputs)
        judge = self._kind.judge
        surprises = judge.surprises(scores, followed.known)
        p_values, signs = judge.advance(past, followed, surprises, terms, blame)
        self._scores[rows], self._errors[rows], self._surprises[rows] = scores, errors, surprises
        if self._kind.ranges:
            broken = self._kind.ranges.broken(self._tensor[rows], blame)
            signs.unheard_of[broken], self._out_of_range[rows] = True, broken

        stirring = {
            *signs.marked.nonzero()[0].tolist(),
            *np.nonzero(signs.departed.any(2))[0].tolist(),
        }
        blamed: list[tuple[int, Blamed]] = []
        for index, group in enumerate(groups.tolist()):
            if index in stirring or self._open.get(group):
                stretch = self._follow(
                    group, past[index], rows[index], blame[index], Signs(*(sign[index] for sign in signs))
                )
                blamed += [(index, entry) for entry in stretch.blamed.values()]
                p_values[index, stretch.flagged] = np.minimum(p_values[index, stretch.flagged], _UNHEARD_OF)
        self._p_values[rows] = p_values
        if blamed or self._causes is not None:
            expected = expected * followed.scale + followed.centre
            self._explain(rows.ravel(), blame.reshape(rows.size, -1), expected.reshape(rows.size, -1))
            self._name_causes(blamed, rows, expected)

    def _follow(self, group: int, record: Any, rows: Array, blame: Array, signs: Signs) -> Stretch:
        schema, times = self._kind.schema, self._times
        day = DAY // schema.step if schema.season else 0
        stretch = Stretch(
            self._open.setdefault(group, []),
            int(record["seen"]) - len(rows),
            int(record["last_change"]),
            schema.window,
            min(max(day, _PATIENCE_ROWS[0]), _PATIENCE_ROWS[1]),
            self._scores[rows],
            self._surprises[rows],
            blame,
            times.ticks[rows],
            times.offsets[rows],
        )
        stretch.follow(signs)
        record["last_change"] = stretch.last_change
        self._closed += stretch.closed
        for incident, row in stretch.opened:
            self._opened_at.append(int(rows[row]))
            if self._group_cells is not None:
                incident.group = text_of(cell_at(self._group_cells, rows[row])).strip()
        return stretch

    def _name_causes(self, blamed: list[tuple[int, Blamed]], rows: Array, expected: Array) -> None:
        if not blamed:
            return
        places = [index for index, _ in blamed], [entry.row for _, entry in blamed]
        named, by_column = self._causes_of(
            rows[places], np.array([entry.blame for _, entry in blamed]), expected[places], _CAUSES
        )
        for (_, entry), causes, shares in zip(blamed, named, -np.sort(-by_column, 1), strict=True):
            entry.incident.causes = [
                cause._replace(observed=cause.observed[:_LONGEST_TEXT]) if isinstance(cause.observed, str) else cause
                for cause, share in zip(causes, shares, strict=False)
                if share >= min(shares[0], PLAIN_BLAME)
            ]

    def _explain(self, rows: Array, blame: Array, expected: Array) -> None:
        if self._causes is not None:
            named, _ = self._causes_of(rows, blame, expected, self._call.options.explain)
            for row, causes in zip(rows.tolist(), named, strict=True):
                self._causes[row] = causes

    def _causes_of(self, rows: Array, blame: Array, expected: Array, count: int) -> tuple[list[list[Cause]], Array]:
        tensor = self._tensor[rows]
        blame, expected = self._kind.follower.readings.by_column(tensor, blame, expected)
        return self._kind.series_codec.causes(take(self._call.rows, rows), tensor, blame, expected, count), blame

    def _alone(self, rows: Array, centres: Array, scales: Array) -> Steps:
        for start in range(0, len(rows), _LONE_ROWS_AT_ONCE):
            some, centre, scale = (array[start : start + _LONE_ROWS_AT_ONCE] for array in (rows, centres, scales))
            timed = self._times.ticks[some] != NEVER
            inputs = self._kind.follower.lone(self._tensor[some], self._clocks[some], timed, centre, scale)
            self._scores[some], self._errors[some], _, blame, expected = yield inputs
            self._surprises[some] = self._kind.judge.surprises(self._scores[some], timed.astype(int))
            self._p_values[some] = np.maximum(np.exp(-self._surprises[some].astype(np.float64)), np.finfo(float).tiny)
            self._out_of_range[some] = self._kind.ranges.broken(self._tensor[some], blame)
            self._explain(some, blame, expected * scale + centre)

    def _late(self, late: Array, at_first: dict[int, Any]) -> Steps:
        """Each is judged without a window, against the series as it stood when the row came. It changes nothing."""
        codes, rows = self._codes[self._ordered], self._ordered[late]
        late_codes = codes[late]
        on_time = np.cumsum(~late) - ~late
        earlier = (on_time - on_time[np.searchsorted(codes, codes)])[late]  # of its group's rows in this call
        learned = np.array([at_first[group]["learned"] for group in late_codes.tolist()]) + earlier
        centres, scales = self._kind.baselines_of(self._keys, late_codes)
        fixed = learned >= self._kind.learned.learning_rows
        centres[fixed], scales[fixed] = (self._records[name][late_codes[fixed]] for name in ("centre", "scale"))
        yield from self._alone(rows, centres, scales)
        for group, record in at_first.items():
            own = slice(*np.searchsorted(codes, [group, group + 1]))
            tape = np.concatenate([record["surprises"], self._surprises[self._ordered[own][~late[own]]]])
            first, last = np.searchsorted(late_codes, [group, group + 1])
            for start in range(first, last, _LONE_ROWS_AT_ONCE):
                part = slice(start, min(start + _LONE_ROWS_AT_ONCE, last))
                before = np.lib.stride_tricks.sliding_window_view(tape, RANKED_ROWS)[earlier[part]]
                ranked = record["ranked"] + earlier[part]
                self._p_values[rows[part]] = among_earlier(self._surprises[rows[part]], before, ranked)

    def _shown(self, incident: Opened, is_open: bool) -> Incident:
        start, end = (self._kind.times.shown(*moment) for moment in (incident.start, incident.end))
        rows, p_value = incident.last_row - incident.first_row + 1, min(math.exp(-incident.surprise), _UNHEARD_OF)
        return Incident(incident.group, start, end, is_open, rows, p_value, incident.causes)
