"""The data that the page's scripts work on."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from latentd.rows import Array
from latentd_report.subject import HIGHEST_RATE, Item, Subject

_RATES = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, HIGHEST_RATE)
_MOST_POINTS = 3000


def review_data(subject: Subject) -> dict[str, Any]:
    every, view, rates = subject.every, subject.view, sorted({*_RATES, subject.rate})
    files: dict[str, int] = {}
    items = [_item(subject, item, files) for item in subject.items]
    return {
        # The reviewer's marks are kept under this, so they outlast a reload and fit no other report.
        "key": hashlib.sha256(subject.model.version.encode() + every.hash.tobytes()).hexdigest()[:16],
        "model": subject.model.name,
        "noun": view.noun,
        "sources": len(subject.files),
        "total": len(every.p_value),
        "rate": rates.index(subject.rate),
        "rates": [_at_rate(subject, rate) for rate in rates],
        "timeline": {**view.timeline(), **_outline(every.place, every.p_value)},
        "feedbackAdvice": view.feedback_advice,
        "feedbackColumns": list(view.feedback_columns),
        "files": list(files),
        "items": items,
    }


def _item(subject: Subject, item: Item, files: dict[str, int]) -> dict[str, Any]:
    """As few bytes as will do, since there may be thousands: the file by its number, and no empty field."""
    fields = {"label": item.label, **item.details()}
    fields["file"] = files.setdefault(fields["file"], len(files))
    place, p_value = subject.every.place[item.position].item(), subject.every.p_value[item.position].item()
    return {
        "id": item.position,
        "x": place,
        "p": p_value,
        **{name: value for name, value in fields.items() if value not in (None, "")},
    }


def _at_rate(subject: Subject, rate: float) -> dict[str, Any]:
    flagged = subject.every.p_value <= rate
    figures: dict[str, Any] = {"rate": rate, "flagged": int(flagged.sum())}
    if (is_anomaly := subject.is_anomaly) is not None:
        known = flagged[subject.every.labelled]
        figures["labels"] = {
            "caught": int(known[is_anomaly].sum()),
            "anomalies": int(is_anomaly.sum()),
            "false": int(known[~is_anomaly].sum()),
            "normal": int((~is_anomaly).sum()),
        }
    return figures


def _outline(places: Array, p_values: Array) -> dict[str, Any]:
    """Every row or, of many, the most unusual of each stretch."""
    order = np.argsort(places, kind="stable")[: (~np.isnan(places)).sum()]
    stretch = max(1, -(-len(order) // _MOST_POINTS))
    runs = np.pad(order, (0, -len(order) % stretch), mode="edge").reshape(-1, stretch) if len(order) else order[:, None]
    shown = runs[np.arange(len(runs)), p_values[runs].argmin(1)]
    return {"x": places[shown].tolist(), "p": [float(f"{p:.3g}") for p in p_values[shown]], "stretch": stretch}
