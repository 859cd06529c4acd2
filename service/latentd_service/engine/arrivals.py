"""Letting stock gRPC calls share a batch.

grpcio hands over unary calls one at a time, however many wait in its buffers, so the model would
always find just one. A batch therefore waits while further calls keep coming out of those buffers,
which takes a few turns of the event loop to see. It never waits for a call that has not arrived.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable

_TURNS = 4  # from gRPC's polling thread to a new call's task
_MOST_CALLS = 32
_LONGEST_WAIT = 0.01  # a caller may open a call and never send its message


class Arrivals:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._under_way = self._delivered = 0
        self._waiting: list[Callable[[], None]] = []
        self._limit: asyncio.TimerHandle | None = None

    def accepted(self) -> None:
        self._under_way += 1

    def delivered(self) -> None:
        self._under_way = max(0, self._under_way - 1)
        self._delivered += 1
        if self._waiting:
            self._loop.call_soon(self._look, self._delivered, _TURNS)

    def after(self, resume: Callable[[], None]) -> None:
        """Call `resume` once the calls that have arrived are all in."""
        if not self._delivered:  # this work came some other way
            self._loop.call_soon(resume)
            return
        self._waiting.append(resume)
        self._loop.call_soon(self._look, self._delivered, _TURNS)

    def _look(self, delivered: int, turns: int) -> None:
        if delivered != self._delivered:
            return  # a later call is looking
        if not turns or delivered >= _MOST_CALLS:
            self._resume()
        elif self._under_way:
            self._limit = self._limit or self._loop.call_later(_LONGEST_WAIT, self._give_up)
        else:
            if turns == _TURNS:
                os.sched_yield()  # the polling thread may need this core
            self._loop.call_soon(self._look, delivered, turns - 1)

    def _give_up(self) -> None:
        self._under_way = 0
        self._resume()

    def _resume(self) -> None:
        if self._limit:
            self._limit.cancel()
        waiting, self._waiting, self._limit, self._delivered = self._waiting, [], None, 0
        for resume in waiting:
            resume()
