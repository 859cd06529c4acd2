"""Detection, calibration, explanation and speed on the ADBench tables, beside kNN, Isolation Forest and PyOD's VAE."""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from common import DATA, detection, print_hardware, print_table, timed
from latentd.rows import Array
from latentd_runtime.model import Model
from latentd_training import train

MOST_ROWS = 20_000
MOVED_ROWS = 500
FEW_ROWS = 300
SETS = sorted((DATA / "adbench").glob("*.npz"), key=lambda file: file.stem.lower())
# Every second set by the alphabet. Settings may be chosen on the others, and never on these.
REPORTED = {file.stem for file in SETS[::2]}


class Task(NamedTuple):
    training: Array
    test: Array
    is_anomaly: Array


def make_task(file: Path, seed: int, contaminated: bool = False) -> Task:
    """Shuffle, keep at most 20,000 rows, train on half of the normal ones, and test on all the rest."""
    archive, generator = np.load(file), np.random.default_rng(seed)
    order = generator.permutation(len(archive["y"]))[:MOST_ROWS]
    rows, is_anomaly = archive["X"][order].astype(float), archive["y"][order] == 1
    normal, anomalies = np.flatnonzero(~is_anomaly), np.flatnonzero(is_anomaly)
    training = normal[: len(normal) // 2]
    if contaminated:
        moved = min(max(1, round(0.01 * len(training))), len(anomalies) // 2)
        training = generator.permutation(np.concatenate([training, anomalies[:moved]]))
    test = np.setdiff1d(np.arange(len(rows)), training)
    return Task(rows[training], rows[test], is_anomaly[test])


def knn(rows: Array, seed: int) -> Callable[[Array], Any]:
    scaler = StandardScaler().fit(rows)
    index = NearestNeighbors(n_neighbors=3).fit(scaler.transform(rows))
    return lambda test: index.kneighbors(scaler.transform(test))[0].mean(axis=1)


def isolation_forest(rows: Array, seed: int) -> Callable[[Array], Any]:
    forest = IsolationForest(random_state=seed).fit(rows)
    return lambda test: -forest.score_samples(test)


def pyod_vae(rows: Array, seed: int) -> Any:
    from pyod.models.vae import VAE

    detector = VAE(random_state=seed, verbose=0)
    detector.fit(rows)
    return detector.decision_function


def latentd_model(rows: Array, seed: int) -> Model:
    with TemporaryDirectory() as folder:  # writing the model is part of its training time
        return train(rows, Path(folder, "model"), seed=seed, device="cpu")


def blamed(model: Model, task: Task, unflagged: Array, seed: int) -> tuple[int, int]:
    """Move one column of normal rows by 4 deviations: how many are then flagged, and for how many it is cause 1."""
    generator, deviations = np.random.default_rng(seed), task.training.std(axis=0)
    rows = generator.permutation(task.test[unflagged & ~task.is_anomaly])[:MOVED_ROWS]
    columns = generator.choice(np.flatnonzero(np.ptp(task.training, axis=0)), len(rows))
    rows[np.arange(len(rows)), columns] += 4 * deviations[columns] * generator.choice([-1, 1], len(rows))
    result = model.score(rows, explain=1)
    right = np.array([int(causes[0].column) for causes in result.causes or ()]) == columns
    return int(result.anomaly.sum()), int(right[result.anomaly].sum())


def measure(file: Path, seeds: list[int], peers: dict[str, Any]) -> dict[str, float]:
    figures = defaultdict(list)
    for seed in seeds:
        task = make_task(file, seed)
        figures["rows"].append(len(task.training))
        model, fit_seconds = timed(latentd_model, task.training, seed)
        result, score_seconds = timed(model.score, task.test)
        runs = {"latentd": (result.score, fit_seconds, score_seconds)}
        for name, fit in peers.items():
            scorer, fit_seconds = timed(fit, task.training, seed)
            scores, score_seconds = timed(scorer, task.test)
            runs[name] = scores, fit_seconds, score_seconds
        for name, (scores, *seconds) in runs.items():
            for kind, value in zip(
                ("AUROC", "AP", "fit", "score"), (*detection(scores, task.is_anomaly), *seconds), strict=True
            ):
                figures[f"{name} {kind}"].append(value)
        figures["false alarms"].append(100 * result.anomaly[~task.is_anomaly].mean())
        flagged, right = blamed(model, task, ~result.anomaly, seed)
        figures["moved"].append(flagged)
        figures["blamed"].append(right)
        if seed == seeds[0]:
            dirty = make_task(file, seed, contaminated=True)
            figures["latentd dirty"].append(
                detection(latentd_model(dirty.training, seed).score(dirty.test).score, dirty.is_anomaly)[0]
            )
            figures["kNN dirty"].append(detection(knn(dirty.training, seed)(dirty.test), dirty.is_anomaly)[0])
    for seed in range(max(seeds) + 1, 10) if figures["rows"][0] < FEW_ROWS else ():
        task = make_task(file, seed)
        flagged_normal = latentd_model(task.training, seed).score(task.test[~task.is_anomaly]).anomaly
        figures["false alarms"].append(100 * flagged_normal.mean())
    return {name: float(np.mean(values)) for name, values in figures.items()}


def print_gains(sets: dict[str, dict[str, float]]) -> None:
    gains = {name: figures["latentd AUROC"] - figures["kNN AUROC"] for name, figures in sets.items()}
    halves = {
        "chose no setting": REPORTED,
        "the same, without Wilt": REPORTED - {"Wilt"},
        "chose the settings": gains.keys() - REPORTED,
        "all": gains.keys(),
    }
    by_half = {half: [gains[name] for name in names if name in gains] for half, names in halves.items()}
    print_table(
        "AUROC, less kNN's",
        ["sets", "count", "mean", "median", "worst"],
        ([half, len(some), np.mean(some), np.median(some), min(some)] for half, some in by_half.items() if some),
    )


def print_false_alarms(sets: dict[str, dict[str, float]]) -> None:
    sizes = {f"under {FEW_ROWS}": (0, FEW_ROWS), f"{FEW_ROWS} or more": (FEW_ROWS, np.inf), "any": (0, np.inf)}
    rates = {
        size: [figures["false alarms"] for figures in sets.values() if least <= figures["rows"] < most]
        for size, (least, most) in sizes.items()
    }
    print_table(
        "False alarms when asked for 1%, in %",
        ["training rows", "sets", "mean", "lowest", "highest"],
        ([size, len(some), np.mean(some), min(some), max(some)] for size, some in rates.items() if some),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--quick", action="store_true", help="beside kNN alone")
    options = parser.parse_args()
    peers = {"kNN": knn} if options.quick else {"kNN": knn, "Isolation Forest": isolation_forest, "PyOD VAE": pyod_vae}
    print_hardware()
    for fit in (latentd_model, *peers.values()):  # so that no timing includes an import
        fit(np.random.default_rng(0).normal(size=(64, 4)), 0)
    sets = {}
    for file in options.files:
        sets[file.stem] = figures = measure(file, options.seeds, peers)
        print(f"{file.stem}: {figures['latentd AUROC']:.1f}, kNN {figures['kNN AUROC']:.1f}", file=sys.stderr)
    detectors = ["latentd", *peers]

    def mean(figure: str) -> float:
        return float(np.mean([figures[figure] for figures in sets.values()]))

    print_table(
        "AUROC by set; * chose no setting",
        ["set", "training rows", *detectors, "false alarms, %", "cause 1, %"],
        (
            [
                name + "*" * (name in REPORTED),
                f"{f['rows']:,.0f}",
                *(f[f"{d} AUROC"] for d in detectors),
                f["false alarms"],
                100 * f["blamed"] / max(f["moved"], 1e-9),
            ]
            for name, f in sets.items()
        ),
    )
    print_table(
        "Means",
        ["", *detectors],
        ([kind, *(f"{mean(f'{d} {kind}'):.2f}" for d in detectors)] for kind in ("AUROC", "AP")),
    )
    print_gains(sets)
    print_false_alarms(sets)
    print(f"\nThe moved column is cause 1 for {mean('blamed') / mean('moved'):.1%} of the rows then flagged")
    print(f"AUROC with 1% anomalies in training: latentd {mean('latentd dirty'):.2f}, kNN {mean('kNN dirty'):.2f}")
    if not options.quick:
        print_table(
            "Seconds, on the sets of over 5,000 training rows",
            ["set", "train", "PyOD", "ratio", "score", "PyOD", "ratio"],
            (
                [
                    name,
                    *(
                        cell
                        for k in ("fit", "score")
                        for cell in (
                            f"{f[f'latentd {k}']:.3f}",
                            f"{f[f'PyOD VAE {k}']:.3f}",
                            f[f"PyOD VAE {k}"] / f[f"latentd {k}"],
                        )
                    ),
                ]
                for name, f in sets.items()
                if f["rows"] > 5000
            ),
        )


if __name__ == "__main__":
    main()
