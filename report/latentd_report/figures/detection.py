"""Scores, the threshold, and the worst items."""

from __future__ import annotations

import numpy as np
from PIL import Image

from latentd.rows import Images
from latentd_files.images import decode_image
from latentd_files.pictures import as_uint8, overlay
from latentd_report.parts import BLUE, GREY, RED, Grid, Picture, Section, chart, new_axes, shown, still
from latentd_report.subject import Item, Subject
from latentd_runtime.evaluation import counts_above, evaluate

_CAUSES = 3
_TILE_SIDE = 168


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


def worst_section(subject: Subject) -> Section:
    if subject.is_image:
        text = "Each item beside its heat map. Yellow is a heat that normal images rarely reach, and red is twice that."
        return Section("Worst items", text, [_heat_tile(subject, item) for item in subject.worst])
    rows = []
    for item in subject.worst:
        causes = (subject.model.score(item.rows, explain=_CAUSES).causes or [[]])[0]
        blamed = [f"{cause.column}: {shown(cause.observed)}, expected {shown(cause.expected)}" for cause in causes]
        rows.append([item.place + (f" ({item.label})" if item.label else ""), f"{item.score:.3g}", *blamed])
    header = ["item", "score", *(f"cause {rank}" for rank in range(1, len(rows[0]) - 1))]
    return Section("Worst items", "The highest scores, with the columns most to blame.", grids=[Grid(header, rows)])


def _heat_tile(subject: Subject, item: Item) -> Picture:
    heat = subject.model.score(item.rows, heatmap=True).heatmap
    assert heat is not None
    if isinstance(item.rows, Images):
        pixels = decode_image(item.rows.files[0])
    else:
        pixels = as_uint8(subject.model.codec.read(item.rows).tensor[0])
    image = Image.fromarray(pixels).convert("RGB")
    scale = _TILE_SIDE / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image = image.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC)
    pair = Image.new("RGB", (2 * _TILE_SIDE + 2, _TILE_SIDE), "white")
    top = (_TILE_SIDE - image.height) // 2
    pair.paste(image, (_TILE_SIDE - image.width, top))
    pair.paste(overlay(np.asarray(image), heat[0]), (_TILE_SIDE + 2, top))
    label = f" ({item.label})" if item.label and not isinstance(item.rows, Images) else ""
    return still(pair, f"{item.score:.3g}: {item.place}{label}", "tile")
