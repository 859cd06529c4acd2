"""A series' speeds and sizes, on made-up logs. Commands are timed whole."""

from __future__ import annotations

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import latentd
from common import measured_command, print_hardware, print_table, timed
from latentd import state
from latentd.rows import Array
from latentd_training import train

TRAINED = 20_000
JOB_ROWS = 1_000_000


def log(count: int, columns: int, machines: int = 1) -> dict[str, Array]:
    """A row a minute from each machine: a daily wave, and noise that lingers."""
    random, minutes = np.random.default_rng(0), np.arange(count) // machines
    heights = random.normal(size=columns)
    sensors = {}
    for index, height in enumerate(heights):
        noise = random.normal(size=count + 3 * machines)
        lingering = sum(noise[lag * machines :][:count] for lag in range(4)) / 8
        sensors[f"s{index}"] = (height * np.sin(2 * np.pi * minutes / 1440) + lingering).round(4)
    times = (np.datetime64("2024-01-01T00:00") + minutes).astype("datetime64[s]")
    return {"time": times, **({"machine": np.arange(count) % machines} if machines > 1 else {}), **sensors}


def part(rows: dict[str, Array], start: int, stop: int | None) -> dict[str, Array]:
    return {name: values[start:stop] for name, values in rows.items()}


def main(folder: Path) -> None:
    figures = []
    pq.write_table(pa.table(log(TRAINED, 40)), folder / "wide.parquet")
    seconds, _ = measured_command("train", folder / "wide.parquet", "--out", folder / "wide")
    size = len(latentd.load(folder / "wide").score(log(2000, 40)).state or b"")
    figures += [("train on 20,000 rows of 40 columns, seconds", seconds), ("its state, KB", size / 1000)]

    rows = log(TRAINED + JOB_ROWS, 10)
    model = train(part(rows, 0, TRAINED), folder / "model", epochs=1)
    wanted = model.score(part(rows, TRAINED, TRAINED + 2000)).score
    for suffix, write in (("parquet", pq.write_table), ("csv", pyarrow.csv.write_csv)):
        write(pa.table(part(rows, TRAINED, None)), folder / f"log.{suffix}")
        seconds, _ = measured_command(
            "score", folder / "model", folder / f"log.{suffix}", "--out", folder / "out.parquet"
        )
        np.testing.assert_allclose(pq.read_table(folder / "out.parquet")["score"][:2000], wanted, rtol=1e-5)
        figures.append((f"a job of a million rows of 10 columns, from {suffix}, rows a second", JOB_ROWS / seconds))

    tracker, records = model.tracker(), pa.table(part(rows, TRAINED, TRAINED + 2000)).to_pylist()
    results, times = zip(*(timed(tracker.score, [record]) for record in records), strict=True)
    np.testing.assert_allclose([result.score[0] for result in results], wanted, rtol=1e-5)
    figures.append(("the tracker on one row of 10 columns, median milliseconds", 1000 * float(np.median(times))))

    train(log(TRAINED, 10, 10), folder / "fleet", group="machine", epochs=1)
    for machines in (1000, 10_000):
        pq.write_table(pa.table(log(10 * machines, 10, machines)), folder / "fleet.parquet")
        kept = folder / f"{machines}.state"
        options = "--out", folder / "out.parquet", "--state", kept
        seconds, megabytes = measured_command("score", folder / "fleet", folder / "fleet.parquet", *options)
        assert len(state.unpack(kept.read_bytes())) == machines
        name = f"a job of 10 rows from each of {machines:,} unknown machines"
        figures += [(f"{name}, seconds", seconds), ("its peak memory, MB", megabytes)]
    figures.append(("its state for one machine, KB", kept.stat().st_size / machines / 1000))
    print_table("A series' speeds and sizes", ["", "measured"], figures)


if __name__ == "__main__":
    logging.getLogger("latentd").setLevel(logging.ERROR)
    print_hardware()
    with TemporaryDirectory() as name:
        main(Path(name))
