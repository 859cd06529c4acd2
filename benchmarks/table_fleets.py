"""A fleet in one model, with --group, beside a model for each machine and one that knows no groups."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from common import DATA, print_table
from latentd_training import train
from tables import make_task

MACHINES = 30


def pumps(generator: np.random.Generator, own_habits: bool) -> tuple[Any, Any]:
    """Pumps of sizes 1 to 100. With their own habits, each also has its own relations between readings, and noise."""
    parts = []
    for machine, size in enumerate(np.geomspace(1, 100, MACHINES)):
        load, heat = generator.uniform(0.5, 1, 900), generator.normal(size=900)
        slopes = generator.uniform(-1, 1, 4) if own_habits else np.array([1, 0.8, -0.5, 0.3])
        noise = generator.uniform(0.01, 0.04) if own_habits else 0.02
        readings = 2 + load[:, None] * [1, *slopes] + 0.05 * heat[:, None] * [0, 0, 1, 1, 0]
        readings += noise * generator.normal(size=readings.shape)
        faulty = np.arange(900) >= 800
        shifts = generator.choice([-1, 1], 100) * generator.uniform(4, 10, 100) * noise
        readings[faulty, generator.integers(5, size=100)] += shifts
        parts.append(pd.DataFrame(size * readings, columns=list("abcde")).assign(machine=f"m{machine}", fault=faulty))
    rows = pd.concat(parts)
    return rows[rows.index < 400], rows[rows.index >= 400]


def scaled_set(name: str, generator: np.random.Generator, machines: int = 6) -> tuple[Any, Any]:
    """An ADBench table, dealt out to machines that each have their own scale for each column."""
    task = make_task(DATA / f"adbench/{name}.npz", 0)
    scales = np.geomspace(1, 100, machines)[:, None] * generator.uniform(0.7, 1.4, (machines, task.test.shape[1]))

    def dealt(rows: Any, fault: Any) -> Any:
        owners = np.arange(len(rows)) % machines
        return pd.DataFrame(rows * scales[owners]).add_prefix("x").assign(machine=owners, fault=fault)

    return dealt(task.training, False), dealt(task.test, task.is_anomaly)


def servers(generator: np.random.Generator) -> tuple[Any, Any]:
    """The five servers of the Server Machine Dataset, as rows in no order."""
    folders = sorted((DATA / "series/smd").iterdir())
    parts = [pd.read_parquet(folder / "test.parquet").assign(machine=folder.name) for folder in folders]
    rows = pd.concat(part.sample(6000, random_state=generator) for part in parts).reset_index(drop=True)
    rows["fault"] = rows.pop("anomaly").astype(bool)
    trains = ~rows["fault"] & (rows.index % 3 == 0)
    return rows[trains], rows[~trains]


FLEETS: dict[str, Callable[[np.random.Generator], tuple[Any, Any]]] = {
    "30 pumps": lambda generator: pumps(generator, False),
    "30 pumps, each with its own relations": lambda generator: pumps(generator, True),
    "annthyroid, on 6 scales": lambda generator: scaled_set("annthyroid", generator),
    "magic.gamma, on 6 scales": lambda generator: scaled_set("magic.gamma", generator),
    "5 real servers": servers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fleets", nargs="*", default=list(FLEETS))
    options: dict[str, Any] = {"time": "none", "device": "cpu"}
    results = []
    for name in parser.parse_args().fleets:
        training, test = FLEETS[name](np.random.default_rng(0))
        training, is_fault = training.drop(columns="fault"), test["fault"].to_numpy()
        separate = np.zeros(len(test), bool)
        for machine, rows in training.groupby("machine"):
            own = (test["machine"] == machine).to_numpy()
            separate[own] = train(rows, ignore="machine", **options).score(test[own]).anomaly
        grouped, blind = (
            train(training, **options, **{way: "machine"}).score(test).anomaly for way in ("group", "ignore")
        )
        cells = [
            f"{100 * some[is_fault].mean():.1f} ({100 * some[~is_fault].mean():.2f})"
            for some in (grouped, separate, blind)
        ]
        results.append([name, *cells])
    print_table("Recall, and false alarms, in %", ["fleet", "--group", "a model each", "no groups"], results)


if __name__ == "__main__":
    main()
