"""Batch jobs of 1 and 10 million rows, beside ONNX Runtime alone and a pandas and PyOD script.

The rows are ADBench's magic.gamma, drawn again and again with a little noise. Our times are of the whole command.
"""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from common import DATA, ROOT, measured_command, print_hardware, print_table, timed
from latentd.rows import Array
from latentd.runtime.model import Model
from latentd.runtime.sessions import open_session
from latentd_training import train

MILLION = 1_000_000


def table_of(rows: Array) -> Any:
    return pa.table({f"x{index}": column for index, column in enumerate(rows.T.copy())})


def alone(model: Model, rows: Array) -> float:
    """Rows a second, at the better of two ways to use all cores."""
    cores, graph = os.cpu_count() or 1, model.files.graphs["scorer.onnx"]
    single, shared = open_session(graph, "cpu"), open_session(graph, "cpu", cores)
    with ThreadPoolExecutor(cores) as pool:
        seconds = [
            timed(
                lambda s=session, m=spread, n=size: list(
                    m(lambda at: s.run(["score"], {"rows": rows[at : at + n]}), range(0, len(rows), n))
                )
            )[1]
            for session, spread, size in ((single, pool.map, 256), (single, pool.map, 1024), (shared, map, 4096))
        ]
    return len(rows) / min(seconds)


def job(folder: Path, name: str, count: int, wanted: Array) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    out = folder / f"{name}-scores"
    seconds, peak = measured_command("score", folder / "model", folder / name, f"--out={out}/")
    np.testing.assert_allclose(
        pq.read_table(out, columns=["score"])["score"], np.tile(wanted, count // MILLION), rtol=1e-5
    )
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
        for extension, write in (("parquet", pq.write_table), ("csv", pyarrow.csv.write_csv)):
            for millions in (1, 10):
                name = f"{millions}.{extension}"
                write(pa.concat_tables([table] * millions), folder / name)
                seconds, peak = job(folder, name, millions * MILLION, wanted)
                rate = millions * MILLION / seconds
                results.append([extension, f"{millions} million", seconds, rate, rate / floor, peak])
        script = [
            sys.executable,
            ROOT / "benchmarks/peers/pyod_script.py",
            *(folder / f"{name}.parquet" for name in ("normal", "1", "peer")),
        ]
        peer = MILLION / float(subprocess.run(script, capture_output=True, check=True).stdout)
    print_table("To Parquet", ["from", "rows", "seconds", "rows a second", "of ONNX Runtime alone", "peak MB"], results)
    print(f"\nONNX Runtime alone: {floor:,.0f} rows a second. pandas and PyOD, without start-up: {peer:,.0f}")


if __name__ == "__main__":
    main()
