"""A series in one pass: judged in time order, and written in input order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, cast

from latentd.results import Scores
from latentd_batch.series.findings import Destinations, Findings
from latentd_batch.task import Worker
from latentd_files.sources import Source
from latentd_files.spool import spool
from latentd_runtime.chronology import oldest_first


def judged(
    worker: Worker, sources: Sequence[Source], destinations: Destinations, findings: Findings
) -> Iterator[tuple[int, int, float, Any]]:
    """Each block's source, first row, share of the source, and table of results. Fills `findings` as it goes."""
    tracker = worker.model.tracker(destinations.start)
    for index, block in oldest_first(worker.model, sources, worker.plan):
        scores = cast(Scores, worker.answer(block, tracker.score))
        findings.add(scores)
        destinations.announce(scores)
        yield index, block.first_row, block.progress, worker.table_of(block, scores)
    findings.state = tracker.state


def in_input_order(tables: Iterable[tuple[int, int, Any]]) -> Iterator[Any]:
    """Takes each table with its source's index and its first row, one source after another."""
    early: dict[int, list[tuple[int, Callable[[], Any]]]] = {}
    due = 0
    with spool() as set_aside:
        for index, of_source in groupby(tables, lambda entry: entry[0]):
            early[index], next_row = [], 0
            for _, first_row, table in of_source:
                if (index, first_row) == (due, next_row):
                    next_row += len(table)
                    yield table
                else:
                    early[index].append((first_row, set_aside(table)))
            while due in early:
                yield from (fetch() for _, fetch in sorted(early.pop(due), key=lambda entry: entry[0]))
                due += 1
