"""Signs to incidents. Only the few rows at which a sign changes are looked at one by one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from latentd.results import Cause
from latentd.rows import Array

MOST_OPEN = 6
# An incident closes after so many quiet rows. One that has lasted waits longer, so that it does not come and go.
QUIET_ROWS = 64
_CLOSING_STEP = 16  # it is asked at every so many rows
# So many of an incident's first rows are flagged even if the series has seen worse.
_OPENING_ROWS = 64
PLAIN_BLAME = 2.0  # a reading with this much is clearly off

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
Moment: TypeAlias = tuple[int, Annotated[int, Meta(gt=-86_400, le=86_400)]]  # ticks and offset


class Signs(NamedTuple):
    """For [groups, rows]. The last three are for each reading, and the last two then for the score as a whole."""

    unheard_of: Array
    changed: Array  # in a way that an earlier change of level does not explain
    recovering: Array  # the row itself is nearer to normal than those before it
    leaning: Array  # for readings alone: a whole window lies well to one side, as when a decline begins
    outside: Array  # its normal range
    departed: Array  # from that range, clearly and for long. For the score as a whole, only at the first such row.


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
    held: list[Annotated[int, Meta(ge=0, le=4096)]]  # it stays open while one of these readings is off
    has_departure: bool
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
        for row, unheard_of, changed, recovering, outside, departed in _events(signs, self.first_row):
            number = self.first_row + row
            for incident in self.incidents[:]:
                if not outside.isdisjoint(incident.held):
                    self._extend(incident, row)
                elif number % _CLOSING_STEP == 0 and self._is_over(incident, number, signs.leaning[row]):
                    self.incidents.remove(incident)
                    self.closed.append(incident)
            is_new = changed and not recovering and number - self.last_change > QUIET_ROWS
            is_new = is_new and bool(self.incidents) and number - self.incidents[-1].first_row > self.window
            # A departure keeps the score high, so that a smaller fault on top of it shows only as a change.
            if unheard_of or (is_new and any(incident.has_departure for incident in self.incidents)):
                self._on_unheard_of(row, is_new)
            if changed:
                self.last_change = number
            if self._whole in departed:
                self._on_high_score(row)
            if departed - {self._whole}:
                self._on_departure(row, departed - {self._whole})

    def _is_over(self, incident: Opened, number: int, leaning: Array) -> bool:
        wait = max(QUIET_ROWS, min(incident.last_row - incident.first_row, self.patience))
        return number - incident.last_sign > wait and not any(
            leaning[index] for index in incident.held if index < self._whole
        )

    def _on_unheard_of(self, row: int, is_new: bool) -> None:
        number = self.first_row + row
        if not self.incidents or is_new:
            self._open(row)
        incident = self.incidents[-1]
        incident.last_sign = incident.last_unheard_of = number
        if self.scores[row] >= incident.peak / 2:
            self._extend(incident, row)
        self._note(incident, row, [])
        if number - incident.first_row < _OPENING_ROWS:
            self.flagged.append(row)

    def _on_high_score(self, row: int) -> None:
        """It counts only where no single reading explains it."""
        if not any(incident.has_departure or self._whole in incident.held for incident in self.incidents):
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
            self._note(self.incidents[-1], row, new)
        for incident in self.incidents:
            if not incident.has_departure and not departed.isdisjoint(incident.held):
                incident.has_departure = True
                incident.held = [reading for reading in incident.held if reading != self._whole]

    def _open(self, row: int) -> None:
        if len(self.incidents) < MOST_OPEN:
            moment, number = self._moment(row), self.first_row + row
            self.incidents.append(
                Opened(None, moment, moment, number, number, number, number, -1.0, 0.0, [], False, [])
            )
            self.opened.append((self.incidents[-1], row))

    def _extend(self, incident: Opened, row: int) -> None:
        incident.end, incident.last_row = self._moment(row), self.first_row + row
        incident.last_sign = incident.last_row

    def _note(self, incident: Opened, row: int, first: list[int]) -> None:
        incident.surprise = max(incident.surprise, float(self.surprises[row]))
        if self.scores[row] > 1.1 * incident.peak:  # and not by rounding alone
            incident.peak = float(self.scores[row])
            blame = self.blame[row].astype(np.float64)
            # What other incidents have told of is no news.
            told = [
                index
                for other in self.incidents
                if other is not incident
                for index in other.held
                if index < self._whole
            ]
            blame[told] = np.minimum(blame[told], PLAIN_BLAME)
            blame[first] += blame.max()
            self.blamed[incident.first_row] = Blamed(incident, row, blame)
            if (cause := int(blame.argmax())) < self._whole and cause not in (*told, *incident.held):
                incident.held.append(cause)

    def _moment(self, row: int) -> Moment:
        return int(self.ticks[row]), int(self.offsets[row])


def _events(signs: Signs, first_row: int) -> Iterator[tuple[int, bool, bool, bool, set[int], set[int]]]:
    """The rows that can make a difference: those with a sign of their own, and both sides of any other's change."""
    if len(signs.changed) == 1:
        yield 0, signs.unheard_of[0], signs.changed[0], signs.recovering[0], *_readings_at(signs, 0)
        return
    differs = ((signs.outside[1:] != signs.outside[:-1]) | (signs.departed[1:] != signs.departed[:-1])).any(1)
    matters = signs.unheard_of | signs.changed
    matters[1:] |= differs
    matters[:-1] |= differs
    matters[0] = matters[-1] = matters[-first_row % _CLOSING_STEP :: _CLOSING_STEP] = True
    outside = departed = set[int]()
    for row in np.flatnonzero(matters).tolist():
        if not row or differs[row - 1]:
            outside, departed = _readings_at(signs, row)
        yield row, signs.unheard_of[row], signs.changed[row], signs.recovering[row], outside, departed


def _readings_at(signs: Signs, row: int) -> tuple[set[int], set[int]]:
    return set(signs.outside[row].nonzero()[0].tolist()), set(signs.departed[row].nonzero()[0].tolist())
