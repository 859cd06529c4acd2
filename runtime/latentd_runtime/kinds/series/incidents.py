"""Signs to incidents. Only the few rows at which a sign changes are looked at one by one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from latentd.results import Cause
from latentd.rows import Array

if TYPE_CHECKING:
    from latentd_runtime.kinds.series.judging import Signs

MOST_OPEN = 6
# An incident closes after so many quiet rows. One that has lasted waits longer, so that it does not come and go.
QUIET_ROWS = 64
# So many of an incident's first rows are flagged even if the series has seen worse.
_OPENING_ROWS = 16

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
Moment: TypeAlias = tuple[int, Annotated[int, Meta(gt=-86_400, le=86_400)]]  # ticks and offset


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
    held: list[Annotated[int, Meta(ge=0, le=4096)]]  # the readings that departed, which keep it open
    causes: list[Cause]


class Blamed(NamedTuple):
    """An incident whose causes are to be those of this row of the stretch."""

    incident: Opened
    row: int
    first: list[int]  # readings that are to blame before all others
    known: list[int]  # readings that other incidents have already told of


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
    ticks: Array
    offsets: Array
    opened: list[tuple[Opened, int]] = field(default_factory=list)
    closed: list[Opened] = field(default_factory=list)
    blamed: dict[int, Blamed] = field(default_factory=dict)  # by the incident's first row
    flagged: list[int] = field(default_factory=list)

    def follow(self, signs: Signs) -> None:
        whole, was_outside = signs.outside.shape[1] - 1, set[int]()
        for row, unheard_of, changed, recovering, outside, departed in _events(signs):
            number = self.first_row + row
            for incident in self.incidents[:]:
                if was_outside.isdisjoint(incident.held) and number - incident.last_sign > self._wait(incident):
                    self.incidents.remove(incident)
                    self.closed.append(incident)
                elif not outside.isdisjoint(incident.held):
                    self._extend(incident, row)
            was_outside = outside
            if unheard_of:
                self._on_unheard_of(row, changed and not recovering and number - self.last_change > QUIET_ROWS)
            if changed:
                self.last_change = number
            if departed:
                self._on_departure(row, departed, outside, whole)

    def _wait(self, incident: Opened) -> int:
        lasted = incident.last_row - incident.first_row if incident.held else 0
        return max(QUIET_ROWS, min(lasted, self.patience))

    def _on_unheard_of(self, row: int, is_new_change: bool) -> None:
        number = self.first_row + row
        if not self.incidents or (is_new_change and number - self.incidents[-1].first_row > self.window):
            self._open(row)
        incident = self.incidents[-1]
        incident.last_sign = incident.last_unheard_of = number
        if self.scores[row] >= incident.peak / 2:
            self._extend(incident, row)
        self._note(incident, row, [])
        if number - incident.first_row < _OPENING_ROWS:
            self.flagged.append(row)

    def _on_departure(self, row: int, departed: set[int], outside: set[int], whole: int) -> None:
        held = {reading for incident in self.incidents for reading in incident.held}
        # The score as a whole counts only where no single reading explains it.
        new = sorted(departed - held - ({whole} if (held | departed) & outside - {whole} else set()))
        if not new:
            return
        number = self.first_row + row
        if not self.incidents or (new != [whole] and number - self.incidents[-1].last_unheard_of > 2 * self.window):
            self._open(row)
        incident = self.incidents[-1]
        incident.held += new
        self._extend(incident, row)
        self._note(incident, row, [reading for reading in new if reading != whole])

    def _open(self, row: int) -> None:
        if len(self.incidents) < MOST_OPEN:
            moment, number = self._moment(row), self.first_row + row
            self.incidents.append(Opened(None, moment, moment, number, number, number, number, -1.0, 0.0, [], []))
            self.opened.append((self.incidents[-1], row))

    def _extend(self, incident: Opened, row: int) -> None:
        incident.end, incident.last_row = self._moment(row), self.first_row + row
        incident.last_sign = incident.last_row

    def _note(self, incident: Opened, row: int, first: list[int]) -> None:
        incident.surprise = max(incident.surprise, float(self.surprises[row]))
        if self.scores[row] > 1.1 * incident.peak:  # and not by rounding alone
            incident.peak = float(self.scores[row])
            known = [reading for other in self.incidents if other is not incident for reading in other.held]
            self.blamed[incident.first_row] = Blamed(incident, row, first, known)

    def _moment(self, row: int) -> Moment:
        return int(self.ticks[row]), int(self.offsets[row])


def _events(signs: Signs) -> Iterator[tuple[int, bool, bool, bool, set[int], set[int]]]:
    """The first and last rows, those that are unheard of, and those on both sides of any other change."""
    differs = ((signs.outside[1:] != signs.outside[:-1]) | (signs.departed[1:] != signs.departed[:-1])).any(1)
    matters = signs.unheard_of.copy()
    matters[1:] |= differs
    matters[:-1] |= differs
    matters[0] = matters[-1] = True
    outside = departed = set[int]()
    for row in np.flatnonzero(matters).tolist():
        if not row or differs[row - 1]:
            outside, departed = (set(sign[row].nonzero()[0].tolist()) for sign in (signs.outside, signs.departed))
        yield row, signs.unheard_of[row], signs.changed[row], signs.recovering[row], outside, departed
