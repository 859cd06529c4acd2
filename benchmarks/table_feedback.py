"""What confirmed anomalies teach, on the ADBench tables that have 60 or more, beside a random forest."""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from common import detection, print_table
from latentd.rows import Array
from latentd_training import train
from tables import REPORTED, SETS, Task, make_task

FEWEST_ANOMALIES = 60
COUNTS = (20, 5)
FIGURES = ("none", "5", "20", "forest", "false alarms")


def as_verdicts(rows: Array) -> dict[str, object]:
    return {**{str(index): column for index, column in enumerate(rows.T)}, "verdict": ["anomaly"] * len(rows)}


def measure(task: Task, seed: int) -> dict[str, float]:
    """The confirmed anomalies are drawn at random, and leave the test rows."""
    confirmed = np.random.default_rng(seed).permutation(np.flatnonzero(task.is_anomaly))[: max(COUNTS)]
    test, is_anomaly = np.delete(task.test, confirmed, 0), np.delete(task.is_anomaly, confirmed)
    plain = train(task.training, seed=seed, device="cpu")
    known = np.concatenate([task.training, task.test[confirmed]])
    seen, unseen = (np.column_stack([rows, plain.score(rows).score]) for rows in (known, test))
    forest = RandomForestClassifier(random_state=seed).fit(seen, np.arange(len(known)) >= len(task.training))
    figures = {
        "none": detection(unseen[:, -1], is_anomaly)[0],
        "forest": detection(forest.predict_proba(unseen)[:, 1], is_anomaly)[0],
    }
    for count in COUNTS:
        feedback = as_verdicts(task.test[confirmed[:count]])
        result = train(task.training, feedback=feedback, seed=seed, device="cpu").score(test)
        figures[str(count)] = detection(result.score, is_anomaly)[0]
        figures.setdefault("false alarms", 100 * result.anomaly[~is_anomaly].mean())
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    runs = defaultdict(list)
    for seed in options.seeds:
        for file in options.files:
            if (task := make_task(file, seed)).is_anomaly.sum() >= FEWEST_ANOMALIES:
                figures = measure(task, seed)
                runs[file.stem].append([figures[name] for name in FIGURES])
    sets = {name: np.mean(figures, axis=0) for name, figures in runs.items()}
    rows = [[name + "*" * (name in REPORTED), *figures] for name, figures in sets.items()]
    for title, names in (("mean", list(sets)), ("mean of *", [name for name in sets if name in REPORTED])):
        rows += [[title, *np.mean([sets[name] for name in names], axis=0)]] if names else []
    header = ["set", "no verdicts", "5 anomalies", "20 anomalies", "forest, with 20", "false alarms with 20, %"]
    print_table("AUROC; * chose no setting", header, rows)


if __name__ == "__main__":
    main()
