"""Starting a coroutine at once, as `asyncio.Task(eager_start=True)` does from Python 3.12."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Generator
from typing import Any


def start_now(coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None] | None:
    """Run it until it first waits, and from there as a task. None if it never waited."""
    try:
        awaited = coroutine.send(None)
    except StopIteration:
        return None
    return asyncio.create_task(_Started(coroutine, awaited))


class _Started(Coroutine[Any, Any, None]):
    """Answers a task's first step with the future that the coroutine already waits for."""

    def __init__(self, coroutine: Coroutine[Any, Any, None], awaited: asyncio.Future[Any] | None) -> None:
        self._coroutine = coroutine
        self._awaited = awaited

    def send(self, value: Any) -> Any:
        awaited, self._awaited = self._awaited, None
        return awaited or self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        awaited, self._awaited = self._awaited, None
        if awaited:  # the task was cancelled before its first step
            awaited.cancel()
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, None]:
        raise NotImplementedError("only its task drives it")
