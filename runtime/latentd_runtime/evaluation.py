"""How well scores tell anomalies from normal rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from latentd.rows import Array


@dataclass
class Evaluation:
    """A figure is None where the data lacks the kind of row that it needs."""

    rows: int
    anomalies: int
    flagged: int
    auroc: float | None
    average_precision: float | None
    false_alarm_rate: float | None
    recall: float | None
    precision: float | None


def counts_above(scores: Array, is_anomaly: Array) -> tuple[Array, Array]:
    """Normal rows and anomalies at or above each distinct score, from none to all. Ties stay together."""
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    caught = np.cumsum(is_anomaly[order])[ends]
    return np.append(0, ends + 1 - caught), np.append(0, caught)


def evaluate(scores: Array, flagged: Array, is_anomaly: Array) -> Evaluation:
    anomalies = int(is_anomaly.sum())
    normal = len(scores) - anomalies
    auroc = average_precision = None
    if anomalies and normal:
        false, caught = counts_above(scores, is_anomaly)
        auroc = float(np.diff(false) @ (caught[1:] + caught[:-1]) / (2 * anomalies * normal))
        average_precision = float(np.diff(caught) @ (caught[1:] / (caught + false)[1:]) / anomalies)
    return Evaluation(
        rows=len(scores),
        anomalies=anomalies,
        flagged=int(flagged.sum()),
        auroc=auroc,
        average_precision=average_precision,
        false_alarm_rate=_share(flagged[~is_anomaly]),
        recall=_share(flagged[is_anomaly]),
        precision=_share(is_anomaly[flagged]),
    )


def _share(flags: Array) -> float | None:
    return float(flags.mean()) if len(flags) else None
