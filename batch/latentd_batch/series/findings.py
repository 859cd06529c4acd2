"""What a job on a series gives beside its rows: incidents, and the state to go on from."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, BinaryIO

import pyarrow as pa

from latentd import state
from latentd.errors import InvalidInput
from latentd.results import Incident, Scores, latest_reports
from latentd_batch.outputs import output_file
from latentd_batch.task import cause_texts
from latentd_files.locations import locate
from latentd_files.pipes import Pipe, is_standard_output
from latentd_files.sources import Source
from latentd_files.writing import TABLE_WRITERS, write_tables

_CAUSES = 3


@dataclass
class Findings:
    incidents: list[Incident] = field(default_factory=list)
    late_rows: int = 0
    timed_rows: int = 0  # the others had no time column, and were judged alone
    state: bytes = b""

    def add(self, scores: Scores) -> None:
        if scores.incidents:
            self.incidents = latest_reports([*self.incidents, *scores.incidents])
        if scores.course:
            self.late_rows += scores.course.late_rows
            self.timed_rows += len(scores)


class Destinations:
    """`--incidents` and `--state`. Whatever is wrong with them is refused before the job starts."""

    def __init__(
        self, incidents: str | None, state_file: str | None, out: str | None, sources: Sequence[Source]
    ) -> None:
        named = [
            locate(path).resolved() for path in (incidents, state_file, out) if path and not is_standard_output(path)
        ]
        if len(set(named)) < len(named):
            raise InvalidInput("--out, --incidents and --state must each name a file of its own")
        if is_standard_output(incidents) and is_standard_output(out):
            raise InvalidInput("--out and --incidents can't both be standard output")
        self._incidents, self._format = None, ""
        if incidents:
            self._incidents, self._format = output_file(
                incidents, TABLE_WRITERS, sources, sources[0].options.format, "--incidents"
            )
        self._follows = isinstance(self._incidents, Pipe) and any(source.is_stream for source in sources)
        self._open_pipe = ExitStack()
        self._pipe: BinaryIO | None = None
        self._announced: set[object] = set()
        self._state = locate(state_file) if state_file else None
        self.start = b""
        if self._state:
            if self._state.is_folder():
                raise InvalidInput(f"{self._state} is a folder, and a state is a file")
            self._state.check_writable()
            self.start = self._state.read_bytes() if self._state.is_file() else b""
            try:
                state.unpack(self.start)
            except InvalidInput as error:
                raise error.moved(0, state_file) from None

    def announce(self, scores: Scores) -> None:
        """While rows keep arriving, an incident is printed as it opens and again as it closes."""
        if not self._follows:
            return
        news = []
        for incident in scores.incidents or ():
            key = incident.group, incident.start
            if key not in self._announced:
                self._announced.add(key)
                news.append(incident._replace(open=True))
            if not incident.open:
                self._announced.remove(key)
                news.append(incident)
        if news or self._pipe is None:
            self._print(news)

    def deliver(self, findings: Findings) -> None:
        """The state comes last: once it has moved on, the job can't be made again."""
        incidents = sorted(findings.incidents, key=lambda incident: (incident.start, incident.group or ""))
        self._open_pipe.close()
        if self._incidents and not self._follows:
            with self._incidents.replacing() as file:
                write_tables(file, self._format, [_table_of(incidents)])
        if self._state:
            self._state.write_bytes(findings.state)

    def _print(self, incidents: list[Incident]) -> None:
        assert self._incidents is not None
        text = io.BytesIO()
        write_tables(text, self._format, [_table_of(incidents)])
        repeats_header = self._pipe is not None and self._format == "csv"
        self._pipe = self._pipe or self._open_pipe.enter_context(self._incidents.replacing())
        self._pipe.write(text.getvalue().partition(b"\n")[2] if repeats_header else text.getvalue())


def _table_of(incidents: list[Incident]) -> Any:
    moments = [moment for incident in incidents for moment in (incident.start, incident.end)]
    times = [moment for moment in moments if isinstance(moment, datetime)]
    unit = "us" if any(time.microsecond for time in times) else "s"
    time_type = pa.timestamp(unit, "UTC" if times and times[0].tzinfo else None) if times == moments else pa.float64()
    types = {
        "group": pa.string(),
        "start": time_type,
        "end": time_type,
        "open": pa.bool_(),
        "rows": pa.int64(),
        "p_value": pa.float64(),
    }
    columns = {
        name: pa.array([getattr(incident, name) for incident in incidents], kind) for name, kind in types.items()
    }
    return pa.table({**columns, **cause_texts([incident.causes for incident in incidents], _CAUSES)})
