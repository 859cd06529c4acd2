"""Detection on 86 labelled series, beside TSB-AD's detectors. Each series' figures are kept, so a run can resume."""

from __future__ import annotations

import argparse
import json
import logging
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from common import CACHE, DATA, ROOT, detection, print_hardware, print_table
from environments import environment
from latentd.rows import Array
from latentd_training import train

PEERS = ("KMeansAD", "PCA", "CNN", "OmniAnomaly")
KEPT = CACHE / "series"
_NEAR_ROWS = 100


def read(folder: Path) -> tuple[dict[str, Array], dict[str, Array], Array]:
    """The training rows, the test rows and their labels. Rows without a time are numbered by the minute."""
    tables = (pq.read_table(folder / f"{part}.parquet") for part in ("train", "test"))
    before, after = ({name: table[name].to_numpy() for name in table.column_names} for table in tables)
    is_anomaly = after.pop("anomaly").astype(bool)
    if "time" not in before:
        count = len(next(iter(before.values())))
        times = np.datetime64("2024-01-01T00:00") + np.arange(count + len(is_anomaly))
        before["time"], after["time"] = times[:count], times[count:]
    return before, after, is_anomaly


def incident_figures(starts: list[int], is_anomaly: Array) -> tuple[float, int]:
    """F1 in points, and the false incidents. Only starts count, so an incident that never ends gains nothing."""
    firsts, ends = np.flatnonzero(np.diff(np.r_[0, is_anomaly, 0])).reshape(-1, 2).T
    hits = (np.array(starts)[:, None] >= firsts - _NEAR_ROWS) & (np.array(starts)[:, None] < ends + _NEAR_ROWS)
    if not hits.any():
        return 0.0, len(starts)
    precision, recall = hits.any(1).mean(), hits.any(0).mean()
    return 200 * precision * recall / (precision + recall), int((~hits.any(1)).sum())


def measure(folder: Path, kept: Path, quick: bool) -> dict[str, Any]:
    before, after, is_anomaly = read(folder)
    model = train(before, epochs=1 if quick else None)
    result = model.score(after, state=model.score(before).state)
    is_clear = np.convolve(is_anomaly, np.ones(_NEAR_ROWS + 1))[: len(is_anomaly)] == 0
    f1, false_incidents = incident_figures(result.course.opened_at if result.course else [], is_anomaly)
    arrays = [np.stack([part[name] for name in part if name != "time"], 1).astype(float) for part in (before, after)]
    np.savez(kept.with_suffix(".npz"), train=arrays[0], test=arrays[1], anomaly=is_anomaly, score=result.score)
    kept.with_suffix(".latentd").unlink(missing_ok=True)
    return {
        "average precision": detection(result.score, is_anomaly)[1],
        "false alarms at 1%, in %": 100 * float(result.anomaly[is_clear].mean()),
        "incident F1": f1,
        "false incidents a series": false_incidents,
        "taken as a series, in %": 100.0 * (result.course is not None),
    }


def vus_pr(detector: str, kept: list[Path], run: bool) -> list[float]:
    """NaN where it has not been run."""
    files = [path.with_suffix(f".{detector}") for path in kept]
    if run and (missing := [file.with_suffix(".npz") for file in files if not file.exists()]):
        command = [environment("tsb-ad") / "bin/python", ROOT / "benchmarks/peers/tsb_ad.py", detector, *missing]
        subprocess.run(command, check=True, capture_output=True)
    return [100 * float(file.read_text()) if file.exists() else np.nan for file in files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resume", action="store_true", help="keep latentd's figures from the last run too")
    parser.add_argument("--peers", nargs="*", default=PEERS, help="those to run where they have no figure yet")
    parser.add_argument("--quick", action="store_true", help="one epoch for the model of lone rows, which is not used")
    options = parser.parse_args()
    logging.getLogger("latentd").setLevel(logging.ERROR)
    print_hardware()
    KEPT.mkdir(parents=True, exist_ok=True)
    folders = sorted((DATA / "series").glob("*/*"))
    kept = [KEPT / f"{folder.parent.name}-{folder.name}" for folder in folders]
    for folder, path in zip(folders, kept, strict=True):
        if not (options.resume and path.with_suffix(".json").exists()):
            path.with_suffix(".json").write_text(json.dumps(measure(folder, path, options.quick)))

    measured = [json.loads(path.with_suffix(".json").read_text()) for path in kept]
    figures = {name: [entry[name] for entry in measured] for name in measured[0]}
    figures |= {
        f"VUS-PR, {name}": vus_pr(name, kept, name in ("latentd", *options.peers)) for name in ("latentd", *PEERS)
    }
    family_of = np.array([folder.parent.name for folder in folders])
    families = sorted(set(family_of))
    means = {
        name: [np.mean(np.array(values)[family_of == own]) for own in families] for name, values in figures.items()
    }
    print_table("Series", ["", *families, "mean"], ([name, *row, np.mean(row)] for name, row in means.items()))
    print(f"\nThe median series has {np.median(figures['false alarms at 1%, in %']):.2f}% false alarms.")


if __name__ == "__main__":
    main()
