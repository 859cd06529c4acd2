"""Signs to incidents. Only the few rows at which a sign changes are looked at one by one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from latentd.results import Cause
from latentd.rows import Array
from latentd_runtime.kinds.series.layout import BLAMES

MOST_OPEN = 6
# An incident closes after so many quiet rows. One that has lasted waits longer, so that it does not come and go.
QUIET_ROWS = 64
_CLOSING_STEP = 16  # it is asked at every so many rows
# So many of an incident's first rows are flagged even if the series has seen worse, once it is old enough to tell.
_OPENING_ROWS, _YOUNG_ROWS = 32, 64
PLAIN_BLAME = 2.0  # a reading with this much is clearly off

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
Index: TypeAlias = Annotated[int, Meta(ge=0, le=4096)]
Moment: TypeAlias = tuple[int, Annotated[int, Meta(gt=-86_400, le=86_400)]]  # ticks and offset


class Signs(NamedTuple):
    """For [groups, rows]. The last four are for each reading, and the last two then for the score as a whole."""

    unheard_of: Array
    changed: Array  # in a way that an earlier change of level does not explain
    changed_blame: Array  # which of the blames' records the row passes most clearly; -1 for none
    recovering: Array  # the row itself is nearer to normal than those before it
    stopped: Array  # see `Followed`
    leaning: Array  # for readings alone: a whole window lies well to one side, as when a decline begins
    outside: Array  # its normal range
    departed: Array  # from that range, clearly and for long. For the score as a whole, only at the first such row.

    @property
    def marked(self) -> Array:
        marked: Array = self.unheard_of | self.changed | (self.changed_blame >= 0)
        return marked


class Opened(Struct, array_like=True):
    """An open incident, as a state holds it. Rows are numbered from the series' first."""

    group: str | None
    start: Moment
    end: Moment
    first_row: Count
    last_row: Count
    last_sign: Count  # long windows go on showing a fault that has ended
    last_unheard_of: Count
    peak: Annotated[float, Meta(ge=-1, le=1e9)]
    surprise: Annotated[float, Meta(ge=0, le=710)]
    held: list[Index]  # it stays open while one of these readings is off
    leading: list[Index]  # the first of them to depart or stop, which are its first causes from then on
    causes: list[Cause]


class Blamed(NamedTuple):
    """An incident whose causes are to be those of this row of the stretch."""

    incident: Opened
    row: int
    blame: Array


@dataclass
class Stretch:
    """Some rows of one series, and what they do to its incidents."""

    incidents: list[Opened]  # oldest first
    first_row: int
    last_change: int
    window: int
    patience: int  # the most quiet rows that a lasting incident waits for
    scores: Array
    surprises: Array
    blame: Array
    ticks: Array
    offsets: Array
    opened: list[tuple[Opened, int]] = field(default_factory=list)
    closed: list[Opened] = field(default_factory=list)
    blamed: dict[int, Blamed] = field(default_factory=dict)  # by the incident's first row
    flagged: list[int] = field(default_factory=list)
    _whole: int = 0  # stands for the score as a whole, among the readings

    def follow(self, signs: Signs) -> None:
        self._whole = signs.outside.shape[1] - 1
        for row, is_marked, outside, departed in _events(signs, self.first_row):
            number = self.first_row + row
            for incident in self.incidents[:]:
                if not outside.isdisjoint(incident.held):
                    self._extend(incident, row)
                elif number % _CLOSING_STEP == 0 and self._is_over(incident, number, signs.leaning[row]):
                    self.incidents.remove(incident)
                    self.closed.append(incident)
            if is_marked:
                self._on_marked(row, signs)
            if self._whole in departed:
                self._on_high_score(row)
            if departed - {self._whole}:
                self._on_departure(row, departed - {self._whole})

    def _is_over(self, incident: Opened, number: int, leaning: Array) -> bool:
        wait = max(QUIET_ROWS, min((incident.last_row - incident.first_row) // 4, self.patience))
        leans = any(leaning[index] for index in incident.held if index < self._whole)
        return number - incident.last_sign > wait and not leans

    def _on_marked(self, row: int, signs: Signs) -> None:
        number, stopped, blamed = (
            self.first_row + row,
            signs.stopped[row].nonzero()[0].tolist(),
            signs.changed_blame[row],
        )
        # More blame for a reading that is known to be off is only that fault growing.
        known = {index % BLAMES for incident in self.incidents for index in incident.held if index < self._whole}
        changed = bool(signs.changed[row]) or (blamed >= 0 and blamed not in known)
        age = number - self.incidents[-1].first_row if self.incidents else 0
        is_new = changed and not signs.recovering[row] and number - self.last_change > QUIET_ROWS and age > self.window
        # A reading that has stopped is news, unless the newest incident began as it did.
        is_new = is_new or (bool(stopped) and age > signs.stopped[row].max() + QUIET_ROWS)
        if changed:
            self.last_change = number
        # A departure keeps the score high, so that a smaller fault on top of it shows only as a change.
        if not (signs.unheard_of[row] or (is_new and any(incident.leading for incident in self.incidents))):
            return
        if is_new or not self.incidents:
            self._open(row)
        elif len(self.incidents) > 1 and not (changed or stopped):  # the oldest fault is still showing
            self.incidents[0].last_sign = number
            return
        incident = self.incidents[-1]
        incident.last_sign = incident.last_unheard_of = number
        if self.scores[row] >= incident.peak / 2:
            self._extend(incident, row)
        self._note(incident, row, stopped)
        if number - incident.first_row < _OPENING_ROWS and incident.first_row >= _YOUNG_ROWS:
            self.flagged.append(row)

    def _on_high_score(self, row: int) -> None:
        """It counts only where no single reading explains it."""
        if not any(incident.leading or self._whole in incident.held for incident in self.incidents):
            if not self.incidents:
                self._open(row)
            self.incidents[-1].held.append(self._whole)
            self._extend(self.incidents[-1], row)
            self._note(self.incidents[-1], row, [])

    def _on_departure(self, row: int, departed: set[int]) -> None:
        if new := sorted(departed.difference(*(incident.held for incident in self.incidents))):
            if not self.incidents or self.first_row + row - self.incidents[-1].last_unheard_of > 2 * self.window:
                self._open(row)
            self.incidents[-1].held += new
            self._extend(self.incidents[-1], row)
        for incident in self.incidents:
            if not incident.leading and (own := sorted(departed.intersection(incident.held))):
                self._note(incident, row, own)

    def _open(self, row: int) -> None:
        if len(self.incidents) < MOST_OPEN:
            moment, number = self._moment(row), self.first_row + row
            self.incidents.append(Opened(None, moment, moment, number, number, number, number, -1.0, 0.0, [], [], []))
            self.opened.append((self.incidents[-1], row))

    def _extend(self, incident: Opened, row: int) -> None:
        incident.end, incident.last_row = self._moment(row), self.first_row + row
        incident.last_sign = incident.last_row

    def _note(self, incident: Opened, row: int, leading: list[int]) -> None:
        """The causes are those of the worst row, or of the one at which readings came to lead."""
        incident.surprise = max(incident.surprise, float(self.surprises[row]))
        if leading and not incident.leading:
            incident.leading = leading
            incident.held = sorted({*incident.held, *leading} - {self._whole})
        elif self.scores[row] <= 1.1 * incident.peak:  # rounding alone must not move them
            return
        incident.peak = max(incident.peak, float(self.scores[row]))
        blame = self.blame[row].astype(np.float64)
        # What other incidents have told of is no news.
        told = [
            index for other in self.incidents if other is not incident for index in other.held if index < self._whole
        ]
        blame[told] = np.minimum(blame[told], PLAIN_BLAME)
        blame[[index for index in incident.leading if index < self._whole]] += blame.max()
        self.blamed[incident.first_row] = Blamed(incident, row, blame)
        if (cause := int(blame.argmax())) < self._whole and cause not in (*told, *incident.held):
            incident.held.append(cause)

    def _moment(self, row: int) -> Moment:
        return int(self.ticks[row]), int(self.offsets[row])


def _events(signs: Signs, first_row: int) -> Iterator[tuple[int, bool, set[int], set[int]]]:
    """The rows that can make a difference: whether each is marked, and which readings are outside and departed."""
    marked = signs.marked
    if len(marked) == 1:
        yield 0, marked[0], *_readings_at(signs, 0)
        return
    differs = ((signs.outside[1:] != signs.outside[:-1]) | (signs.departed[1:] != signs.departed[:-1])).any(1)
    matters = marked.copy()
    matters[1:] |= differs
    matters[:-1] |= differs
    matters[0] = matters[-1] = matters[-first_row % _CLOSING_STEP :: _CLOSING_STEP] = True
    outside = departed = set[int]()
    for row in np.flatnonzero(matters).tolist():
        if not row or differs[row - 1]:
            outside, departed = _readings_at(signs, row)
        yield row, marked[row], outside, departed


def _readings_at(signs: Signs, row: int) -> tuple[set[int], set[int]]:
    return set(signs.outside[row].nonzero()[0].tolist()), set(signs.departed[row].nonzero()[0].tolist())
