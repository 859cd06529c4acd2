"""TSB-AD's detectors and its VUS-PR. Usage: DETECTOR SERIES.npz..., which writes each figure to SERIES.DETECTOR.

A file holds `train`, `test` and `anomaly`. The detector `latentd` takes the file's `score`.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from TSB_AD import HP_list, model_wrapper
from TSB_AD.evaluation.basic_metrics import generate_curve
from TSB_AD.utils.slidingWindows import find_length_rank

# TSB-AD has forms of these two for a single column.
_UNIVARIATE = {"KMeansAD": "KMeansAD_U", "PCA": "Sub_PCA"}


def detect(name: str, train: Any, test: Any) -> Any:
    """As TSB-AD's own runs do, with its tuned settings. PCA and KMeansAD fit on the test rows too."""
    torch.manual_seed(0)
    np.random.seed(0)
    whole = np.concatenate([train, test])
    if whole.shape[1] == 1:
        name = _UNIVARIATE.get(name, name)
    settings = (HP_list.Optimal_Uni_algo_HP_dict if whole.shape[1] == 1 else HP_list.Optimal_Multi_algo_HP_dict)[name]
    data = (whole,) if name in model_wrapper.Unsupervise_AD_Pool else (train, whole)
    return getattr(model_wrapper, f"run_{name}")(*data, **settings)[len(train) :]


for path in map(Path, sys.argv[2:]):
    series, detector = np.load(path), sys.argv[1]
    score = series["score"] if detector == "latentd" else detect(detector, series["train"], series["test"])
    window = find_length_rank(np.concatenate([series["train"], series["test"]])[:, :1], rank=1)
    volume = generate_curve(series["anomaly"].astype(int), np.nan_to_num(score), window)[-1]
    path.with_suffix(f".{detector}").write_text(str(volume))
