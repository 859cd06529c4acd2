"""Small calls that arrive together become one, so that they pay for `prepare` and `finish` once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any

from latentd.calls import Call
from latentd.errors import DeadlineExceeded
from latentd.results import Result
from latentd.rows import concatenate
from latentd_service.engine.batcher import RunFailed
from latentd_service.engine.warming import Warmed

Run = Callable[[Warmed, Call[Any], float], Awaitable[Any]]


@dataclass(slots=True)
class _Regroup:
    """In place of an answer: try again, with those that are given the same key."""

    key: Hashable


@dataclass(slots=True)
class _Group:
    calls: list[Call[Any]]
    followers: list[asyncio.Future[Any]]  # for each call but the first
    deadline: float
    weight: float


class Merger:
    """The first call with a key waits one turn of the event loop, and then runs for all that came in that turn."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._open: dict[Hashable, _Group] = {}
        self._loop = asyncio.get_running_loop()

    async def answer(self, warmed: Warmed, key: Hashable, call: Call[Any], weight: float, deadline: float) -> Result:
        """The weights of one group add up to 1 at most."""
        key = warmed, key
        while True:
            group = self._open.get(key)
            if group is None or group.weight + weight > 1:
                outcome = await self._lead(warmed, key, _Group([call], [], deadline, weight))
            else:
                group.calls.append(call)
                group.followers.append(future := self._loop.create_future())
                group.weight += weight
                if deadline > group.deadline:
                    group.deadline = deadline
                outcome = await future
            if type(outcome) is not _Regroup:
                result: Result = outcome
                return result
            key = outcome.key

    async def _lead(self, warmed: Warmed, key: Hashable, group: _Group) -> Any:
        calls = group.calls
        self._open[key] = group
        try:
            try:
                await asyncio.sleep(0)
            finally:
                if self._open.get(key) is group:
                    del self._open[key]
            if len(calls) == 1:
                return await self._run(warmed, calls[0], group.deadline)
            first, rows = calls[0], concatenate([call.rows for call in calls])
            merged: Call[Any] = Call(first.operation, rows, len(rows), first.options, first.labels)
            result = await self._run(warmed, merged, group.deadline)
        except asyncio.CancelledError:  # the first caller has left, and the others go on without it
            _settle(group, [_Regroup(key)] * len(calls))
            raise
        except Exception as error:
            if len(calls) == 1 or isinstance(error, DeadlineExceeded | RunFailed):
                for future in group.followers:
                    if not future.done():
                        future.set_exception(error)
                raise
            # Halving finds the calls at fault, which then fail alone and with their own row numbers.
            halves = _Regroup(object()), _Regroup(object())
            return _settle(group, [halves[2 * index // len(calls)] for index in range(len(calls))])
        start = 0
        return _settle(group, [result[start : (start := start + call.count)] for call in calls])


def _settle(group: _Group, outcomes: list[Any]) -> Any:
    """Gives the followers theirs, and returns the leader's."""
    for future, outcome in zip(group.followers, outcomes[1:], strict=True):
        if not future.done():
            future.set_result(outcome)
    return outcomes[0]
