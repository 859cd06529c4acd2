"""Overlapping reading, scoring and writing, in order and in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from latentd_runtime.cores import usable_cores

A = TypeVar("A")
B = TypeVar("B")

_MOST_WORKERS = 16


def ordered_map(function: Callable[[A], B], items: Iterable[A]) -> Generator[B, None, None]:
    """Like `map`, while threads work a few items ahead. The first error in input order is the one raised."""
    workers = max(2, min(usable_cores(), _MOST_WORKERS))
    running: deque[Future[B]] = deque()
    remaining = iter(items)
    pool = ThreadPoolExecutor(workers, "latentd-job")
    try:
        while True:
            try:
                running.append(pool.submit(function, next(remaining)))
            except StopIteration:
                break
            except Exception:
                while running:
                    yield running.popleft().result()
                raise
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
