"""Scores and the threshold."""

from __future__ import annotations

import numpy as np

from latentd_report.parts import BLUE, GREY, RED, Picture, Section, chart, new_axes
from latentd_report.subject import Subject
from latentd_runtime.evaluation import counts_above, evaluate


def detection_section(subject: Subject) -> Section:
    rate = subject.model.manifest.calibration.false_alarm_rate
    text = (
        f"{subject.flagged.sum():,} of {len(subject.scores):,} items ({subject.flagged.mean():.1%}) are flagged. "
        f"The threshold is set to flag {100 * rate:g}% of new normal items."
    )
    return Section("Alarms", text, [_histogram(subject), *_roc_curve(subject)])


def _histogram(subject: Subject) -> Picture:
    scores, threshold = subject.scores, subject.model.threshold
    low = min(float(scores.min()), threshold)
    # A few huge scores would squeeze all others into one bar.
    high = max(min(float(scores.max()), low + 4 * (threshold - low)), threshold + 0.1 * (threshold - low), low + 1e-6)
    axes, bins = new_axes("score", "share of items"), np.linspace(low, high, 50).tolist()
    groups = {"all": (scores, BLUE)}
    if subject.is_anomaly is not None:
        known = scores[subject.labelled]
        groups = {"normal": (known[~subject.is_anomaly], BLUE), "anomaly": (known[subject.is_anomaly], RED)}
        if not subject.labelled.all():
            groups["no label"] = scores[~subject.labelled], GREY
    for name, (own, colour) in groups.items():
        axes.hist(
            own.astype(float).clip(low, high),
            bins,
            weights=np.full(len(own), 1 / len(own)),
            color=colour,
            alpha=0.6,
            label=name,
        )
    axes.axvline(threshold, color="black", linestyle="--", label=f"threshold, {threshold:.3g}")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2 if len(groups) > 2 else 3)
    return chart(
        axes, "How high the items score." + " The last bar holds all that are higher still." * bool(scores.max() > high)
    )


def _roc_curve(subject: Subject) -> list[Picture]:
    if subject.is_anomaly is None:
        return []
    scores = subject.scores[subject.labelled]
    figures = evaluate(scores, subject.flagged[subject.labelled], subject.is_anomaly)
    false, caught = counts_above(scores, subject.is_anomaly)
    axes = new_axes("false alarms", "recall")
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    axes.plot(false / false[-1], caught / caught[-1], color=BLUE)
    axes.plot(figures.false_alarm_rate or 0, figures.recall or 0, "o", color="black", label="at the threshold")
    axes.legend(loc="lower right")
    caption = (
        f"ROC curve. AUROC {figures.auroc:.3f}, average precision {figures.average_precision:.3f}. At the threshold, "
        f"it catches {figures.recall:.1%} of anomalies, with {figures.false_alarm_rate:.1%} false alarms."
    )
    return [chart(axes, caption)]
