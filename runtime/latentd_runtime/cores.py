"""How many cores this process may really use. ONNX Runtime and torch count the host's."""

from __future__ import annotations

import math
import os
from pathlib import Path

from latentd.errors import InvalidInput


def usable_cores() -> int:
    if asked := os.environ.get("LATENTD_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise InvalidInput(f"LATENTD_THREADS must be a whole number above 0, not {asked!r}")
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min(cores, cpu_quota())))


def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest quota, in cores, on this process's control group and its parents."""
    own = next((line[3:] for line in _read(membership).splitlines() if line.startswith("0::")), "/")
    group = Path(own.lstrip("/"))
    limits = [_read(root / folder / "cpu.max") for folder in (group, *group.parents)]
    limits.append(f"{_read(root / 'cpu/cpu.cfs_quota_us')} {_read(root / 'cpu/cpu.cfs_period_us')}")  # version 1
    pairs = [limit.split() for limit in limits]
    return min((int(pair[0]) / int(pair[1]) for pair in pairs if pair and pair[0].isdecimal()), default=math.inf)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
