"""What a process that runs for months asks of its allocator and its garbage collector."""

from __future__ import annotations

import ctypes
import gc
import mmap
import platform
from contextlib import suppress
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """Call this after the imports, and before any model is loaded."""
    if _GLIBC:
        # By default each large message's memory goes back to the kernel, and faults in again for the next.
        _GLIBC.mallopt(_TRIM_THRESHOLD, 64 * 2**20)
        _GLIBC.mallopt(_MMAP_THRESHOLD, 8 * 2**20)  # but Pillow's blocks of 16 MiB do go back
        _GLIBC.mallopt(_ARENA_MAX, 2)  # each may keep that much
    gc.freeze()  # what has been imported stays, and scanning it would only add pauses
    gc.set_threshold(20_000)  # more than the calls in flight are made of, which need no collector


def give_back() -> None:
    """Return the memory of models that are no longer served."""
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def has_room_for(processes: int) -> bool:
    """Whether so many like this one would take under half of the container's memory. Calls need the rest."""
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # in versions 2 and 1 of control groups
        with suppress(OSError, ValueError):
            return processes * resident < int(Path("/sys/fs/cgroup", name).read_text()) / 2
    return True
