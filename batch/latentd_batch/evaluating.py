"""`evaluate`: scores against labels."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from latentd.errors import InvalidInput
from latentd.operations import Blocking
from latentd.results import Scores
from latentd.state import groups_of
from latentd.values import listing
from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import Distinct
from latentd_files.scanning import scan
from latentd_files.sources import Source
from latentd_runtime.chronology import reading_for
from latentd_runtime.evaluation import Evaluation, evaluate, evaluate_incidents

log = logging.getLogger("latentd")


def evaluate_sources(
    model: Blocking,
    sources: Sequence[Source],
    label_column: str | None = None,
    normal: Sequence[str] = (),
    false_alarm_rate: float | None = None,
) -> Evaluation:
    info = model.info()
    column, normal = label_column or info.label_column, normal or info.normal_labels or info.labels
    reading = reading_for(model, sources, ReadPlan.by(info, [column]))

    def scored(block: Block, labels: Distinct | None) -> tuple[Block, Distinct, Scores]:
        if labels is None:
            raise InvalidInput(
                "it has no labels: name a --label-column or, for images, the folder above the labels' folders"
            )
        if not normal:
            raise InvalidInput(f"say with --normal which of its labels are normal: {listing(labels.texts)}")
        return block, labels, reading.score(block.rows, false_alarm_rate=false_alarm_rate)

    parts, seen, unlabelled = [], dict[str, None](), 0
    timeline, groups = [], dict[str, int]()
    for block, labels, result in scan(scored, reading.blocks, column, spread=reading.spread):
        known = (labels.codes >= 0) | labels.among(normal)
        parts.append((result.score[known], result.anomaly[known], ~labels.among(normal)[known]))
        if result.course:
            keys, codes = groups_of(block.rows, info.group_column)
            numbers = np.array([groups.setdefault(key, len(groups)) for key in keys], np.intp)[codes]
            facts = numbers, known & ~labels.among(normal), np.isin(np.arange(len(result)), result.course.opened_at)
            timeline.append([fact[::-1] if result.course.newest_first else fact for fact in facts])
        seen.update(dict.fromkeys(labels.texts[:100]))
        unlabelled += int((~known).sum())
    if unlabelled:
        log.warning("%s rows have no label, and are left out", f"{unlabelled:,}")
    scores, flagged, is_anomaly = map(np.concatenate, zip(*parts, strict=True))
    if is_anomaly.all():
        raise InvalidInput(f"no row has a normal label ({listing(normal)}); the data's labels are {listing(seen)}")
    figures = evaluate(scores, flagged, is_anomaly)
    if timeline:
        figures.incidents = evaluate_incidents(*map(np.concatenate, zip(*timeline, strict=True)))
    return figures
