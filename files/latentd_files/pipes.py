"""Standard input and output, and named pipes. They can be read once, and their bytes come when their writer likes."""

from __future__ import annotations

import io
import math
import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

from latentd_files.stores import Disk, Stamp

STANDARD_INPUT = "-"
_STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1")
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

    @contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        """What has been written has left already, whatever comes after."""
        is_standard = self.path in _STANDARD_OUTPUT
        with _Leaving(io.FileIO(1 if is_standard else self.path, "w", closefd=not is_standard)) as file:
            yield file


class _Leaving(io.BufferedWriter):
    def write(self, content: Any, /) -> int:
        size = super().write(content)
        self.flush()
        return size


def is_standard_output(path: str | None) -> bool:
    return path in _STANDARD_OUTPUT


def is_pipe(path: str) -> bool:
    if path in (STANDARD_INPUT, "/dev/stdin", "/dev/stdout") or path.startswith("/dev/fd/"):
        return True
    return Path(path).exists() and stat.S_ISFIFO(Path(path).stat().st_mode)


class _Arriving(io.FileIO):
    def read(self, size: int | None = -1, /) -> bytes:
        """Waits for the first bytes, and gives all that have then arrived, up to `size`."""
        parts: list[bytes] = []
        left, deadline = size if size and size > 0 else 2**20, math.inf
        if sys.platform == "win32":  # where only sockets can be waited for
            return os.read(self.fileno(), left)
        while left and time.monotonic() < deadline and select.select([self], [], [], _PAUSE if parts else None)[0]:
            if not (part := os.read(self.fileno(), left)):
                break
            parts.append(part)
            left, deadline = left - len(part), min(deadline, time.monotonic() + _LONGEST_WAIT)
        return b"".join(parts)
