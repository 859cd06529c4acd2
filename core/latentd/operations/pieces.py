"""Scoring a series in pieces of bounded size: oldest first, and each with the state of its own groups alone.

The functions here yield calls and are sent their results, so that blocking and awaited models share them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from latentd import state
from latentd.calls import Call
from latentd.errors import InvalidInput, ModelChanged, Overloaded
from latentd.operations.describing import info
from latentd.results import Course, ModelInfo, Scores, join_results, latest_reports
from latentd.rows import Array, size_in_bytes, take

T = TypeVar("T")
Steps: TypeAlias = Generator[Call[Any], Any, T]
Pasts: TypeAlias = dict[str, bytes]  # by group

MOST_ROWS = 32_768
MOST_GROUPS = 512  # their states fill half a message at most
_MOST_BYTES = 8 * 2**20
_RESTARTS = 10


class Piecewise:
    def __init__(self) -> None:
        self._model: ModelInfo | None = None

    def score_whole(self, call: Call[Scores]) -> Steps[Scores]:
        """As one call would answer: the groups that it lacks keep their state."""
        pasts = state.unpack(call.state)
        result, renewed = yield from self.score(call, pasts)
        if pasts:
            result.state = state.pack(pasts | renewed)
        return result

    def score(self, call: Call[Scores], pasts: Pasts) -> Steps[tuple[Scores, Pasts]]:
        """The result, and the new state of the call's groups. `pasts` is left as it is."""
        most_rows = max(1, min(MOST_ROWS, call.count * _MOST_BYTES // max(size_in_bytes(call.rows), 1)))
        for _ in range(_RESTARTS):
            model = self._model = self._model or (yield info())
            try:
                pieces, renewed = yield from _by_groups(call, pasts, model.group_column, most_rows)
            except Overloaded as error:
                if not 0 < error.fits < most_rows:
                    raise
                most_rows = error.fits
                continue
            versions = {result.model_version for _, result in pieces}
            if versions != {model.model_version}:
                self._model = yield info()
            if len(versions) == 1 and self._model.group_column == model.group_column:
                return (pieces[0][1] if len(pieces) == 1 else _joined(pieces, renewed)), renewed
        raise ModelChanged("the model kept changing during the call")


def _by_groups(
    call: Call[Scores], pasts: Pasts, column: str, most_rows: int
) -> Steps[tuple[list[tuple[Array, Scores]], Pasts]]:
    """Each piece's rows and result. A group's rows stay together, so that its state travels as seldom as it can."""
    keys, codes = state.groups_of(call.rows, column)
    pieces: list[tuple[Array, Scores]] = []
    renewed: Pasts = {}
    for first in range(0, len(keys) or 1, MOST_GROUPS):
        rows = np.flatnonzero(codes // MOST_GROUPS == first // MOST_GROUPS)
        own = {key: pasts[key] for key in keys[first : first + MOST_GROUPS] if key in pasts}
        start = state.pack(own) if own else None
        runs = [rows[at : at + most_rows] for at in range(0, len(rows) or 1, most_rows)]
        results = [(yield from _piece(call, runs[0], start))]
        if runs[1:] and results[0].course and results[0].course.newest_first:
            runs.reverse()
            results = [(yield from _piece(call, runs[0], start))]
        for run in runs[1:]:
            results.append((yield from _piece(call, run, results[-1].state or start)))
        pieces += zip(runs, results, strict=True)
        renewed.update(state.unpack(results[-1].state))
    return pieces, renewed


def _piece(call: Call[Scores], rows: Array, past: bytes | None) -> Steps[Scores]:
    own = call.rows if len(rows) == call.count else take(call.rows, rows)
    try:
        result: Scores = yield replace(call, rows=own, count=len(rows), state=past, indivisible=True)
    except InvalidInput as error:
        raise error.among(rows) from None
    return result


def _joined(pieces: list[tuple[Array, Scores]], renewed: Pasts) -> Scores:
    joined = join_results([result[:] for _, result in pieces])
    joined = joined.taken(np.argsort(np.concatenate([rows for rows, _ in pieces])))
    if courses := [(rows, result.course) for rows, result in pieces if result.course]:
        joined.incidents = latest_reports(incident for _, result in pieces for incident in result.incidents or ())
        joined.state = state.pack(renewed)
        joined.course = Course(
            any(course.newest_first for _, course in courses),
            float(np.fmin.reduce([course.first_time for _, course in courses])),
            sum(course.late_rows for _, course in courses),
            [int(rows[row]) for rows, course in courses for row in course.opened_at],
        )
    return joined


def run(steps: Steps[T], answer: Callable[[Call[Any]], Any]) -> T:
    try:
        call = next(steps)
        while True:
            try:
                result = answer(call)
            except (InvalidInput, Overloaded) as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


async def run_awaited(steps: Steps[T], answer: Callable[[Call[Any]], Awaitable[Any]]) -> T:
    try:
        call = next(steps)
        while True:
            try:
                result = await answer(call)
            except (InvalidInput, Overloaded) as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
