"""Series: a table's view in time order, with incidents and the sensors to blame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, cast

import numpy as np

from latentd import operations
from latentd.operations.pieces import Pasts, Piecewise, run
from latentd.results import Cause, Incident, Scores
from latentd.rows import Array
from latentd.state import group_key, groups_of
from latentd_files.blocks import Block, ReadPlan
from latentd_files.sources import Source
from latentd_report.kinds.table import CAUSES, TableView, in_words
from latentd_runtime.chronology import is_newest_first, oldest_first
from latentd_runtime.kinds.series.kind import SeriesKind
from latentd_runtime.kinds.series.schema import SECOND
from latentd_runtime.kinds.series.times import NEVER
from latentd_runtime.kinds.table.schema import NumberColumn
from latentd_runtime.model import Model

_CHUNK_ROWS = 8192
_CONTEXT_ROWS = 150  # before and after an incident
_MOST_TRACE_ROWS = 700
_MOST_TRACED_INCIDENTS = 60
_MOST_EXPLAINED_CELLS = 3_000_000


class SeriesView(TableView):
    feedback_advice = "A series learns from no verdicts, but latentd train --time none takes that file as --feedback."

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._kind = cast(SeriesKind, model.kind)
        self._piecewise, self._pasts = Piecewise(), Pasts()
        self._incidents: dict[object, Incident] = {}
        self._traces: dict[object, dict[str, list[tuple[float, Any, Any]]]] = {}  # by incident, then by column
        self._explained_cells = 0
        self._has_times = False
        self._specials = {
            column.name: column.specials for column in self.schema.columns if isinstance(column, NumberColumn)
        }

    def blocks(self, sources: Sequence[Source], plan: ReadPlan) -> Iterator[Block]:
        """In chunks, so that only those that hold an incident are explained in full."""
        for _, block in oldest_first(self.model, sources, plan):
            chunks = [block[at : at + _CHUNK_ROWS] for at in range(0, len(block.rows) or 1, _CHUNK_ROWS)]
            yield from chunks[::-1] if chunks[1:] and is_newest_first(self.model, block) else chunks

    def spread(self, function: Callable[[Block], Any], blocks: Iterable[Block]) -> Iterator[Any]:
        return map(function, blocks)

    def times(self, block: Block) -> Array | None:
        """Dates are in milliseconds since 1970, in UTC if the log names a zone."""
        if (columns := self._kind.times.columns_in(block.rows)) is None:
            return np.full(len(block.rows), np.nan) if self._has_times else None
        self._has_times, ticks = True, self._kind.times.read(columns).ticks
        return np.where(ticks == NEVER, np.nan, ticks / (SECOND / 1000 if self._kind.schema.time.has_dates else SECOND))

    def score(self, block: Block, tensor: Array) -> Scores:
        scores, renewed = self._answer(block, CAUSES)
        self._incidents |= {(incident.group, incident.start): incident for incident in scores.incidents or ()}
        if traced := [incident for incident in scores.incidents or () if self._has_room_for(incident)]:
            self._explained_cells += tensor.size
            explained = scores if tensor.shape[1] <= CAUSES else self._answer(block, tensor.shape[1])[0]
            for incident in traced:
                self._trace(incident, block, explained.causes or [])
        self._pasts.update(renewed)
        return scores

    def causes(self, block: Block, rows: Array, scores: Scores) -> list[list[Cause]]:
        return [(scores.causes or [])[row] for row in rows.tolist()]

    def timeline(self) -> dict[str, Any]:
        if not self._has_times:
            return super().timeline()
        time = self._kind.schema.time
        incidents = [
            {
                "group": incident.group,
                "start": self._place(incident.start),
                "end": self._place(incident.end),
                "open": incident.open,
                "rows": incident.rows,
                "p": incident.p_value,
                "causes": in_words(incident.causes),
                "sensors": {
                    name: sorted(self._traces.get(key, {}).get(name, ()), key=lambda point: point[0])
                    for name, *_ in incident.causes
                },
            }
            for key, incident in self._incidents.items()
        ]
        axis = " and ".join(time.columns) + ", in UTC" * (time.offset is not None)
        return {"axis": axis, "dates": time.has_dates, "incidents": sorted(incidents, key=lambda found: found["start"])}

    def _answer(self, block: Block, explain: int) -> tuple[Scores, Pasts]:
        return run(self._piecewise.score(operations.score(block.rows, explain=explain), self._pasts), self.model.answer)

    def _has_room_for(self, incident: Incident) -> bool:
        trace = self._traces.get((incident.group, incident.start))
        has_room = (
            len(self._traces) < _MOST_TRACED_INCIDENTS
            if trace is None
            else max(map(len, trace.values()), default=0) < _MOST_TRACE_ROWS
        )
        return has_room and self._explained_cells < _MOST_EXPLAINED_CELLS

    def _trace(self, incident: Incident, block: Block, causes: list[list[Cause]]) -> None:
        times, (groups, codes) = cast(Array, self.times(block)), groups_of(block.rows, self._kind.facts.group_column)
        own = np.flatnonzero(np.array([group == group_key(incident.group) for group in groups])[codes])
        own = own[np.argsort(times[own], kind="stable")]
        first, last = np.searchsorted(times[own], [self._place(incident.start), self._place(incident.end)])
        trace = self._traces.setdefault((incident.group, incident.start), {})
        blamed = {cause.column for cause in incident.causes}
        for row in own[max(0, first - _CONTEXT_ROWS) : last + _CONTEXT_ROWS].tolist():
            for cause in causes[row]:
                if cause.column in blamed and len(points := trace.setdefault(cause.column, [])) < _MOST_TRACE_ROWS:
                    is_code = cause.observed in self._specials.get(cause.column, ())  # such as -200, for no reading
                    points.append((times[row].item(), None if is_code else cause.observed, cause.expected))

    def _place(self, moment: datetime | float) -> float:
        if not isinstance(moment, datetime):
            return moment
        if moment.tzinfo is None:
            return 1000 * (moment.replace(tzinfo=UTC).timestamp() - (self._kind.schema.time.offset or 0))
        return 1000 * moment.timestamp()
