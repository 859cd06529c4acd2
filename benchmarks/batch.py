"""Batch jobs of 1 and 10 million rows, beside ONNX Runtime alone and a pandas and PyOD script.

The rows are ADBench's magic.gamma, drawn again and again with a little noise. Our times are of the whole command.
A shared machine's speed drifts, so each job is set against ONNX Runtime's rate just before and after it.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from common import DATA, ROOT, measured_command, print_hardware, print_table, timed
from latentd.rows import Array
from latentd_runtime.model import Model
from latentd_runtime.sessions import open_session
from latentd_training import train

MILLION = 1_000_000
ROUNDS = 3


def table_of(rows: Array) -> Any:
    return pa.table({f"x{index}": column for index, column in enumerate(rows.T.copy())})


def alone(model: Model, rows: Array) -> Callable[[], float]:
    """Measures rows a second, in the best of three ways to use all cores."""
    cores, graph = os.cpu_count() or 1, model.files.graphs["scorer.onnx"]
    single, shared, pool = open_session(graph), open_session(graph, cores), ThreadPoolExecutor(cores)

    def rate(session: Any, shares: int, size: int) -> float:
        def run(share: Array) -> None:
            for start in range(0, len(share), size):
                session.run(["score"], {"rows": share[start : start + size]})

        return len(rows) / timed(lambda: list(pool.map(run, np.array_split(rows, shares))))[1]

    ways = ((single, 8 * cores, 256), (single, 8 * cores, 1024), (shared, 1, 4096))
    return partial(rate, *max(ways * 2, key=lambda way: rate(*way)))


def job(folder: Path, name: str, count: int, wanted: Array) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    out = folder / f"{name}-scores"
    seconds, peak = measured_command("score", folder / "model", folder / name, f"--out={out}/")
    np.testing.assert_allclose(
        pq.read_table(out, columns=["score"])["score"], np.tile(wanted, count // MILLION), rtol=1e-5
    )
    shutil.rmtree(out)
    return seconds, peak


def main() -> None:
    print_hardware()
    archive, generator = np.load(DATA / "adbench/magic.gamma.npz"), np.random.default_rng(0)
    normal = archive["X"][archive["y"] == 0]
    rows = (
        generator.choice(normal, MILLION)
        + generator.normal(size=(MILLION, normal.shape[1])) * 0.01 * normal.std(axis=0)
    ).round(4)
    with TemporaryDirectory() as scratch:
        folder, table = Path(scratch), table_of(rows)
        pq.write_table(table_of(normal), folder / "normal.parquet")
        model = train(folder / "normal.parquet", folder / "model")
        wanted, floor, results = model.score(table).score, alone(model, rows), []
        floors = [floor()]
        for extension, write in (("parquet", pq.write_table), ("csv", pyarrow.csv.write_csv)):
            for millions in (1, 10):
                name = f"{millions}.{extension}"
                write(pa.concat_tables([table] * millions), folder / name)
                rounds = []
                for _ in range(ROUNDS):
                    seconds, peak = job(folder, name, millions * MILLION, wanted)
                    floors.append(floor())
                    rate = millions * MILLION / seconds
                    rounds.append([seconds, rate, rate / np.mean(floors[-2:]), peak])
                results.append([extension, f"{millions} million", *np.median(rounds, axis=0)])
        script = [
            sys.executable,
            ROOT / "benchmarks/peers/pyod_script.py",
            *(folder / f"{name}.parquet" for name in ("normal", "1", "peer")),
        ]
        peer = MILLION / float(subprocess.run(script, capture_output=True, check=True).stdout)
    print_table("To Parquet", ["from", "rows", "seconds", "rows a second", "of ONNX Runtime alone", "peak MB"], results)
    print(f"\nRows a second. ONNX Runtime alone: {np.median(floors):,.0f}. pandas and PyOD, once started: {peer:,.0f}")


if __name__ == "__main__":
    main()
