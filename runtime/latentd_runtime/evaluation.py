"""How well scores tell anomalies from normal rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from latentd.rows import Array

# An incident that is raised this many rows after an anomaly's end still counts as finding it.
GRACE_ROWS = 100


@dataclass
class IncidentFigures:
    stretches: int  # of consecutive anomalous rows
    found: int
    raised: int
    false: int
    median_delay: float | None  # in rows, from a stretch's first row to its first incident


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
    incidents: IncidentFigures | None = None  # for a series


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


def evaluate_incidents(groups: Array, is_anomaly: Array, raises: Array) -> IncidentFigures:
    """Of rows in time order: each one's group, whether it is an anomaly, and whether it raised an incident."""
    order = np.argsort(groups, kind="stable")
    # Each group gets places of its own, further from the next group's than the grace reaches.
    places = np.arange(len(order)) + groups[order] * (GRACE_ROWS + 1)
    anomalous, raised = places[is_anomaly[order]], places[raises[order]]
    firsts, lasts = anomalous[~np.isin(anomalous - 1, anomalous)], anomalous[~np.isin(anomalous + 1, anomalous)]
    next_raised = np.append(raised, np.inf)[np.searchsorted(raised, firsts)]
    delays = (next_raised - firsts)[next_raised <= lasts + GRACE_ROWS]
    last_anomaly = np.append(-np.inf, anomalous)[np.searchsorted(anomalous, raised, side="right")]
    false = int((raised - last_anomaly > GRACE_ROWS).sum())
    return IncidentFigures(
        len(firsts), len(delays), len(raised), false, float(np.median(delays)) if len(delays) else None
    )


def _share(flags: Array) -> float | None:
    return float(flags.mean()) if len(flags) else None
