"""Progress on standard error: a bar in a terminal, and a log line now and then without one."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeAlias

log = logging.getLogger("latentd")

# Takes the share that is done, from 0 to 1, and a few words on how it is going.
Report: TypeAlias = Callable[[float, str], None]

_LOG_INTERVAL = 5.0


@contextmanager
def progress(title: str) -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield _logging(title)
        return
    from rich import console
    from rich import progress as bars

    columns = (
        title,
        bars.BarColumn(20),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda share, note: bar.update(task, completed=share, description=note)


def _logging(title: str) -> Report:
    started = told = time.monotonic()

    def report(share: float, note: str) -> None:
        nonlocal told
        now = time.monotonic()
        if now - told >= _LOG_INTERVAL and share > 0:
            told, left = now, timedelta(seconds=round((now - started) * (1 - share) / share))
            log.info("%s: %.0f%%, %sabout %s left", title, 100 * share, note and f"{note}, ", left)

    return report
