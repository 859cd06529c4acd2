"""Small calls that arrive together are answered as one, so that they pay Python's costs once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from latentd.errors import InvalidInput

C = TypeVar("C")
T = TypeVar("T")


@dataclass(slots=True)
class _Regroup:
    """In place of an answer: try again, with those that are given the same key."""

    key: Hashable


@dataclass(slots=True)
class _Group(Generic[C]):
    calls: list[C]
    followers: list[asyncio.Future[Any]]  # for each call but the first
    deadline: float
    weight: float


class Merger(Generic[C, T]):
    """The first call with a key waits one turn of the event loop, and then answers all that came in that turn."""

    def __init__(self, answer_all: Callable[[list[C], float], Awaitable[Sequence[T]]]) -> None:
        """`answer_all` takes calls with one key, and the last of their deadlines."""
        self._answer_all = answer_all
        self._open: dict[Hashable, _Group[C]] = {}

    async def answer(self, key: Hashable, call: C, weight: float, deadline: float) -> T:
        """The weights of one group add up to 1 at most. An error is always this call's own."""
        while True:
            group = self._open.get(key)
            if group is None or group.weight + weight > 1:
                outcome = await self._lead(key, _Group([call], [], deadline, weight))
            else:
                group.calls.append(call)
                group.followers.append(future := asyncio.get_running_loop().create_future())
                group.weight += weight
                if deadline > group.deadline:
                    group.deadline = deadline
                outcome = await future
            if type(outcome) is not _Regroup:
                return outcome  # type: ignore[no-any-return]
            key = outcome.key

    async def _lead(self, key: Hashable, group: _Group[C]) -> Any:
        calls = group.calls
        self._open[key] = group
        try:
            try:
                await asyncio.sleep(0)
            finally:
                if self._open.get(key) is group:
                    del self._open[key]
            return _settle(group, await self._answer_all(calls, group.deadline))
        except asyncio.CancelledError:  # the first caller has left, and the others go on without it
            _settle(group, [_Regroup(key)] * len(calls))
            raise
        except Exception as error:
            if len(calls) == 1:
                raise
            # Halving finds the calls with bad input. Any other error may strike all of them.
            count = 2 if isinstance(error, InvalidInput) else len(calls)
            parts = [_Regroup(object()) for _ in range(count)]
            return _settle(group, [parts[count * index // len(calls)] for index in range(len(calls))])


def _settle(group: _Group[Any], outcomes: Sequence[Any]) -> Any:
    """Gives the followers theirs, and returns the leader's."""
    for future, outcome in zip(group.followers, outcomes[1:], strict=True):
        if not future.done():
            future.set_result(outcome)
    return outcomes[0]
