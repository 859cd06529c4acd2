"""How real the sampled rows of four public tables look, beside those of ARF and SDV's TVAE, and those of ADBench's."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from common import CACHE, ROOT, print_table, timed, typical_seconds
from environments import environment
from latentd_training import train
from public_tables import halves
from tables import SETS

_SEEDS, _OTHER_ROWS = range(3), 8000
_PEERS = "arf", "tvae"
_MEASURED = ("TSH", "T3", "TT4", "T4U", "FTI", "TBG")
_YEARS = (
    "Preschool 1st-4th 5th-6th 7th-8th 9th 10th 11th 12th HS-grad Some-college Assoc-voc Assoc-acdm Bachelors Masters "
    "Prof-school Doctorate"
)
# Which rows keep each rule. They are written here, and not taken from the model.
RULES: dict[str, Callable[[Any], list[Any]]] = {
    "Adult": lambda rows: [
        rows.education.map({name: years for years, name in enumerate(_YEARS.split(), 1)}) == rows["education-num"],
        (rows["capital-gain"] == 0) | (rows["capital-loss"] == 0),
        rows.workclass.notna() | rows.occupation.isna(),
    ],
    "housing": lambda rows: [~(rows.total_bedrooms > rows.total_rooms)],
    "Thyroid": lambda rows: [rows[name].isna() == (rows[f"{name}_measured"] == "n") for name in _MEASURED],
    "AI4I": lambda rows: [rows["Air temperature [K]"] < rows["Process temperature [K]"]],
}


def told_apart(real: Any, drawn: Any) -> float:
    """The AUROC of boosted trees that tell the two apart; 50 is best."""
    rows, is_drawn = (
        pd.get_dummies(pd.concat([real, drawn])).to_numpy(float),
        np.repeat([0, 1], [len(real), len(drawn)]),
    )
    # Not the seed that shuffled the real rows, which would put them back in the file's order.
    trees, folds = HistGradientBoostingClassifier(random_state=0), StratifiedKFold(3, shuffle=True, random_state=1)
    return 100 * float(cross_val_score(trees, rows, is_drawn, cv=folds, scoring="roc_auc").mean())


def peer(script: str, name: str, real: Any, count: int) -> Any:
    """Each takes many minutes, so its rows are kept."""
    given, drawn = CACHE / f"{name}-real.csv", CACHE / f"{name}-{script}.csv"
    if not drawn.exists():
        python = environment("sdv" if script == "tvae" else script) / "bin/python"
        real.to_csv(given, index=False)
        command = [python, "-W", "ignore", ROOT / f"benchmarks/peers/{script}.py", given, drawn, str(count)]
        subprocess.run(command, check=True)
    return pd.read_csv(drawn)


def copies(rows: Any, seen: Any) -> int:
    return len(rows.astype(seen.dtypes.to_dict()).merge(seen.drop_duplicates()))


def measure(seen: Any, unseen: Any, seed: int, rules: Callable[[Any], list[Any]] = lambda rows: []) -> list[float]:
    model, seconds = timed(lambda: train(seen, seed=seed))
    drawn = model.sample(len(unseen), seed=seed).to_pandas()
    assert all(kept.all() for kept in rules(pd.concat([seen, unseen])))
    return [
        told_apart(unseen, drawn),
        100 * min((kept.mean() for kept in rules(drawn)), default=np.nan),
        100 * model.score(drawn).anomaly.mean(),
        copies(drawn, seen),
        copies(unseen, seen),
        20_000 / typical_seconds(lambda: model.sample(20_000)),
        seconds,
    ]


def beside_peers(name: str, seen: Any, unseen: Any) -> list[object]:
    theirs = [told_apart(unseen, peer(script, name, seen, len(unseen))) for script in _PEERS]
    return [name, *theirs, *np.mean([measure(seen, unseen, seed, RULES[name]) for seed in _SEEDS], 0)]


def of_adbench(file: Path) -> list[object]:
    archive = np.load(file)
    rows = pd.DataFrame(archive["X"][archive["y"] == 0]).add_prefix("c").sample(frac=1, random_state=3)[:_OTHER_ROWS]
    return [file.stem, *measure(rows[::2], rows[1::2], 0)]


if __name__ == "__main__":
    CACHE.mkdir(exist_ok=True)
    ours = [
        "told apart",
        "worst rule kept, %",
        "flagged, %",
        "copies",
        "among real rows",
        "rows a second",
        "training, s",
    ]
    header = ["table", *(f"{script.upper()} told apart" for script in _PEERS), *ours]
    print_table("Sampled rows", header, (beside_peers(name, *parts) for name, parts in halves().items()))
    print_table("Sampled rows of ADBench's tables", ["table", *ours], map(of_adbench, SETS))
