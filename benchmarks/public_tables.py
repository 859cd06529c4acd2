"""The four tables that filling and sampling are measured on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from common import DATA


def halves() -> dict[str, tuple[Any, Any]]:
    """Their normal rows, without labels and identifiers: one half to learn from, and one to compare with."""
    thyroid = pd.read_csv(DATA / "tables/hypothyroid.csv", na_values="?")
    machines = pd.read_csv(DATA / "tables/ai4i2020.csv")
    tables = {
        "Adult": pd.read_csv(DATA / "tables/adult.csv.gz", na_values="?"),
        "housing": pd.read_csv(DATA / "tables/housing.csv.gz"),
        "Thyroid": thyroid[thyroid.Target == "negative"].iloc[:, 1:],
        "AI4I": machines[machines.Machine_failure == 0].iloc[:, 2:8],
    }
    split = {}
    for name, table in tables.items():
        is_seen = np.random.default_rng(0).random(len(table)) < 0.5
        split[name] = table[is_seen].reset_index(drop=True), table[~is_seen].sample(frac=1, random_state=0)
    return {name: (seen, unseen.reset_index(drop=True)) for name, (seen, unseen) in split.items()}
