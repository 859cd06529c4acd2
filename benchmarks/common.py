"""What the benchmarks share."""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from latentd.rows import Array
from latentd_files.blocks import ReadPlan
from latentd_files.reading import read_blocks
from latentd_files.sources import find_sources
from latentd_runtime.evaluation import evaluate

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("LATENTD_DATA", ROOT.parent / "shared" / "data"))
FASHION = Path(os.environ.get("LATENTD_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
# Models and peers' environments, kept between runs.
CACHE = Path(os.environ.get("LATENTD_BENCH_CACHE", ROOT / ".venv-bench"))


def idx(folder: Path, split: str) -> tuple[Array, Array]:
    (source,) = find_sources([str(folder / f"{split}-images-idx3-ubyte.gz")])
    blocks: list[Any] = list(read_blocks(source, ReadPlan()))
    return np.concatenate([block.rows for block in blocks]), np.concatenate([block.labels for block in blocks])


def timed(function: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def measured_command(*arguments: Any) -> tuple[float, float]:
    """Run `latentd` with these arguments. Gives its seconds, and its peak megabytes."""
    command = ["/usr/bin/time", "-f", "%M", sys.executable, "-m", "latentd_cli", *arguments]
    done, seconds = timed(subprocess.run, command, capture_output=True, text=True, check=True)
    return seconds, int(done.stderr.split()[-1]) / 1024


def typical_seconds(function: Callable[[], object], budget: float = 0.3) -> float:
    """The median of at least three runs, after one to warm up."""
    function()
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < budget:
        seconds.append(timed(function)[1])
    return float(np.median(seconds))


def detection(scores: Array, is_anomaly: Array) -> tuple[float, float]:
    """AUROC and average precision, in points."""
    figures = evaluate(np.asarray(scores), is_anomaly, is_anomaly)
    assert figures.auroc is not None and figures.average_precision is not None
    return 100 * figures.auroc, 100 * figures.average_precision


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, as docs/ shows it."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(value) >= 200 else f"{value:.1f}" if abs(value) >= 20 else f"{value:.2f}"
    return str(value)


def print_hardware() -> None:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    print(f"{name[1] if name else platform.processor()}, {os.cpu_count()} cores, Python {platform.python_version()}")
