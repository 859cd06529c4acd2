"""The threads that all of a process's models share."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from latentd.forks import at_fork

A = TypeVar("A")
B = TypeVar("B")


@cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, "latentd-run")


at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


def shared_map(function: Callable[[A], B], items: Iterable[A], threads: int) -> list[B]:
    """Like `map`, on two or more threads. The caller is one of them, so it never waits behind another model's work."""
    waiting = deque(enumerate(items))
    results: dict[int, B] = {}

    def work() -> None:
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            results[index] = function(item)

    helpers = [_pool(threads - 1).submit(work) for _ in range(min(threads, len(waiting)) - 1)]
    try:
        work()
    finally:
        waiting.clear()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results.pop(index) for index in range(len(results))]
