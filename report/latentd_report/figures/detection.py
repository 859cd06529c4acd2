"""How well the scores tell labelled anomalies from normal items."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_report.parts import BLUE, GREY, PURPLE, RED, Picture, Section, chart, new_axes
from latentd_report.subject import Subject
from latentd_runtime.evaluation import counts_above, evaluate

_RAREST = 1e6


def detection_section(subject: Subject) -> Section | None:
    if subject.is_anomaly is None:
        return None
    pictures = [_histogram(subject, subject.is_anomaly), _roc_curve(subject, subject.is_anomaly)]
    return Section("Against the labels", f"{subject.view.noun.title()}s without a label are left out here.", pictures)


def _histogram(subject: Subject, is_anomaly: Array) -> Picture:
    noun, rarity = subject.view.noun, 1 / subject.every.p_value[subject.every.labelled].clip(1 / _RAREST)
    axes = new_axes(f"how unusual: 1 in … normal {noun}s", f"share of the label's {noun}s")
    bins = np.geomspace(1, _RAREST * 1.001, 37).tolist()
    for name, own, colour in (("normal", rarity[~is_anomaly], BLUE), ("anomaly", rarity[is_anomaly], PURPLE)):
        axes.hist(own, bins, weights=np.full(len(own), 1 / len(own)), color=colour, alpha=0.6, label=name)
    axes.axvline(1 / subject.rate, color=RED, linestyle="--", label="flagged from here")
    axes.set_xscale("log")
    axes.set_xticks([1, 100, 1e4, 1e6], ["1", "100", "10,000", "a million"])
    axes.minorticks_off()
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    return chart(axes, f"How unusual the {noun}s of each label are. The last bar holds all that are rarer still.")


def _roc_curve(subject: Subject, is_anomaly: Array) -> Picture:
    scores = subject.every.score[subject.every.labelled]
    figures = evaluate(scores, subject.flagged[subject.every.labelled], is_anomaly)
    false, caught = counts_above(scores, is_anomaly)
    axes = new_axes(f"share of normal {subject.view.noun}s flagged", "share of anomalies caught")
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6, label="guessing")
    axes.plot(false / false[-1], caught / caught[-1], color="black", label="at each threshold")
    axes.plot(figures.false_alarm_rate or 0, figures.recall or 0, "o", color=RED, label="at the model's")
    axes.legend(loc="lower right")
    caption = (
        f"ROC curve. AUROC {figures.auroc:.3f}, average precision {figures.average_precision:.3f}. At the threshold, "
        f"it catches {figures.recall:.1%} of anomalies, with {figures.false_alarm_rate:.1%} false alarms."
    )
    return chart(axes, caption)
