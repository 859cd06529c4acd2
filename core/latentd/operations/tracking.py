"""Trackers, which keep a series' state for their caller."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from latentd.calls import Call
from latentd.operations.pieces import Piecewise, Steps, run, run_awaited
from latentd.operations.scoring import score
from latentd.results import Scores
from latentd.state import pack, unpack


class _Memory:
    def __init__(self, answer: Callable[[Call[Any]], Any], state: bytes | None) -> None:
        self._answer = answer
        self._pasts = unpack(state)
        self._piecewise = Piecewise()

    @property
    def state(self) -> bytes:
        """Of every group that has reported. `model.tracker(state)` goes on from it."""
        return pack(self._pasts.copy())

    def _steps(self, rows: Any, options: dict[str, Any]) -> Steps[Scores]:
        call = score(rows, state=None, **options)
        result, renewed = yield from self._piecewise.score(call, self._pasts)
        self._pasts.update(renewed)
        return call.shown(result)


class Tracker(_Memory):
    """Each call goes on from the one before. One that fails changes nothing, so it may be made again."""

    def __init__(self, answer: Callable[[Call[Any]], Any], state: bytes | None) -> None:
        super().__init__(answer, state)
        self._turn = threading.Lock()

    def score(self, rows: Any, **options: Any) -> Scores:
        """Takes the options of a model's `score`. The result's state holds the groups of these rows alone."""
        with self._turn:
            return run(self._steps(rows, options), self._answer)


class AsyncTracker(_Memory):
    """The same, awaited. Concurrent calls take turns, in the order in which they were made."""

    def __init__(self, answer: Callable[[Call[Any]], Any], state: bytes | None) -> None:
        import asyncio  # slow to import, and a blocking model does without it

        super().__init__(answer, state)
        self._turn = asyncio.Lock()

    async def score(self, rows: Any, **options: Any) -> Scores:
        async with self._turn:
            return await run_awaited(self._steps(rows, options), self._answer)
