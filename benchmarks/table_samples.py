"""How real the sampled rows of the three public tables look, beside those of SDV's TVAE."""

from __future__ import annotations

import subprocess
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from common import CACHE, DATA, ROOT, print_table
from environments import environment
from latentd_runtime.kinds.table.schema import NumberColumn
from latentd_training import train


def tables() -> dict[str, Any]:
    """Their normal rows, without labels and identifiers."""
    thyroid = pd.read_csv(DATA / "tables/hypothyroid.csv", na_values="?")
    machines = pd.read_csv(DATA / "tables/ai4i2020.csv")
    air = pd.read_csv(DATA / "tables/AirQualityUCI.csv", sep=";", decimal=",")
    return {
        "hypothyroid": thyroid[thyroid.Target == "negative"].iloc[:, 1:],
        "ai4i2020": machines[machines.Machine_failure == 0].iloc[:, 2:8],
        "AirQualityUCI": air.iloc[:, 2:].dropna(how="all"),
    }


def told_apart(real: Any, drawn: Any) -> float:
    """The AUROC of boosted trees that tell the two apart; 50 is best."""
    rows, is_drawn = (
        pd.get_dummies(pd.concat([real, drawn])).to_numpy(float),
        np.repeat([0, 1], [len(real), len(drawn)]),
    )
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return 100 * float(
        cross_val_score(
            HistGradientBoostingClassifier(random_state=0), rows, is_drawn, cv=folds, scoring="roc_auc"
        ).mean()
    )


def tvae(name: str, real: Any, count: int) -> Any:
    given, drawn = CACHE / f"{name}-real.csv", CACHE / f"{name}-tvae.csv"
    if not drawn.exists():
        python = environment("sdv") / "bin/python"
        real.to_csv(given, index=False)
        subprocess.run(
            [python, "-W", "ignore", ROOT / "benchmarks/peers/tvae.py", given, drawn, str(count)], check=True
        )
    return pd.read_csv(drawn)


def spread(values: Any, specials: list[float]) -> float:
    return float(values[~values.isin(specials)].quantile([0.25, 0.75]).diff().iloc[1])


def measure(name: str, table: Any) -> list[object]:
    """Both learn from one half of the rows, and are compared with the other."""
    in_training = np.random.default_rng(0).random(len(table)) < 0.5
    seen, unseen = table[in_training], table[~in_training]
    model = train(seen)
    drawn = pd.DataFrame(model.sample(len(unseen), seed=0).rows)
    numbers = [column for column in model.manifest.schema.columns if isinstance(column, NumberColumn)]
    ratios = [
        spread(drawn[column.name], column.specials) / spread(seen[column.name], column.specials) for column in numbers
    ]
    measured = [column.name for column in numbers]
    # A row whose numbers are nearly all missing can't help being like another.
    complete = drawn[(drawn[measured].notna() & (drawn[measured] != -200)).sum(axis=1) >= 5]
    copies = len(complete.astype(seen.dtypes.to_dict()).merge(seen.drop_duplicates()))
    return [
        name,
        told_apart(unseen, drawn),
        told_apart(unseen, tvae(name, seen, len(unseen))),
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        copies,
    ]


if __name__ == "__main__":
    header = [
        "table",
        "told apart: latentd",
        "TVAE",
        "interquartile range over the real one",
        "copies of training rows",
    ]
    print_table("Sampled rows", header, (measure(*entry) for entry in tables().items()))
