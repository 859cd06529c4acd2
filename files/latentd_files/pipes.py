"""Standard input and named pipes, which can be read once, and whose bytes come when their writer likes."""

from __future__ import annotations

import io
import math
import os
import select
import stat
import time
from pathlib import Path
from typing import BinaryIO, Self, cast

from latentd_files.stores import Disk, Stamp

STANDARD_INPUT = "-"
_PAUSE = 0.002  # seconds; a writer that is not silent for so long is in the middle of a burst
_LONGEST_WAIT = 0.05  # for the end of a burst


class Pipe(Disk):
    def resolved(self) -> Self:
        return type(self)(os.path.realpath("/dev/stdin" if self.path == STANDARD_INPUT else self.path))

    def stamp(self) -> Stamp:
        return Stamp(0, 0)

    def open(self) -> BinaryIO:
        file = _Arriving(0, closefd=False) if self.path == STANDARD_INPUT else _Arriving(self.path)
        return cast(BinaryIO, file)


def is_pipe(path: str) -> bool:
    if path in (STANDARD_INPUT, "/dev/stdin") or path.startswith("/dev/fd/"):
        return True
    return Path(path).exists() and stat.S_ISFIFO(Path(path).stat().st_mode)


class _Arriving(io.FileIO):
    def read(self, size: int | None = -1, /) -> bytes:
        """Waits for the first bytes, and gives all that have then arrived, up to `size`."""
        parts: list[bytes] = []
        left, deadline = size if size and size > 0 else 2**20, math.inf
        while left and time.monotonic() < deadline and select.select([self], [], [], _PAUSE if parts else None)[0]:
            if not (part := os.read(self.fileno(), left)):
                break
            parts.append(part)
            left, deadline = left - len(part), min(deadline, time.monotonic() + _LONGEST_WAIT)
        return b"".join(parts)
