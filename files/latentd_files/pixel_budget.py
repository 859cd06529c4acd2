"""How many pixels a process decodes at once. A file of a few kilobytes may hold a hundred million."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from latentd.errors import InvalidInput


class PixelBudget:
    def __init__(self) -> None:
        self.most = math.inf  # a server, which takes files from anyone, sets it
        self._taken = 0
        self._freed = threading.Condition()

    @contextmanager
    def room_for(self, pixels: int) -> Iterator[None]:
        if self.most == math.inf:
            yield
            return
        if pixels > self.most:
            raise InvalidInput(f"a server decodes images of up to {self.most:,} pixels; shrink it, or send a JPEG")
        with self._freed:
            self._freed.wait_for(lambda: self._taken + pixels <= self.most)
            self._taken += pixels
        try:
            yield
        finally:
            with self._freed:
                self._taken -= pixels
                self._freed.notify_all()


DECODING = PixelBudget()
