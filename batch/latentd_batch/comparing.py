"""`compare`: two models on the same rows."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentd.errors import InvalidInput
from latentd.operations import Blocking
from latentd.rows import Array
from latentd.values import listing
from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import Distinct
from latentd_files.scanning import scan
from latentd_files.sources import Source
from latentd_runtime.chronology import reading_for
from latentd_runtime.comparison import Judgement, judge

log = logging.getLogger("latentd")


@dataclass
class Side:
    name: str
    version: str
    flagged: int


@dataclass
class Alarm:
    source: str
    row: int
    old_p_value: float
    new_p_value: float
    label: str | None


@dataclass
class Comparison:
    """The alarms are in order of their strength."""

    rows: int
    old: Side
    new: Side
    flagged_by_both: int
    appeared: list[Alarm]
    vanished: list[Alarm]
    labelled: Judgement | None


class _Answers(NamedTuple):
    sources: Array
    rows: Array
    scores: Array
    p_values: Array
    flagged: Array
    labels: Array  # None where a row has none
    is_normal: Array


def compare_models(
    old: Blocking,
    new: Blocking,
    sources: Sequence[Source],
    label_column: str | None = None,
    normal: Sequence[str] = (),
    false_alarm_rate: float | None = None,
) -> Comparison:
    """Labels are used where the data has them. Their column and meaning are by default those that the models know."""
    if any(source.is_stream for source in sources):
        raise InvalidInput("compare reads DATA once for each model, so it can't take a pipe")
    infos, asked = (old.info(), new.info()), bool(label_column or normal)
    column = label_column or infos[1].label_column or infos[0].label_column
    normal = normal or infos[1].normal_labels or infos[0].normal_labels or infos[1].labels
    before, after = (_answers(model, sources, column, normal, asked, false_alarm_rate) for model in (old, new))

    def alarms(of: _Answers, other: _Answers) -> list[Alarm]:
        rows = np.flatnonzero(of.flagged & ~other.flagged)
        rows = rows[np.argsort(of.p_values[rows], kind="stable")]
        facts = of.sources, of.rows, before.p_values, after.p_values, of.labels
        return list(map(Alarm, *(fact[rows].tolist() for fact in facts)))

    return Comparison(
        len(after.rows),
        Side(infos[0].name, infos[0].model_version, int(before.flagged.sum())),
        Side(infos[1].name, infos[1].model_version, int(after.flagged.sum())),
        int((before.flagged & after.flagged).sum()),
        alarms(after, before),
        alarms(before, after),
        _judgement(before, after, normal, asked),
    )


def _answers(
    model: Blocking, sources: Sequence[Source], column: str, normal: Sequence[str], asked: bool, rate: float | None
) -> _Answers:
    reading = reading_for(model, sources, ReadPlan.by(model.info(), [column]))

    def answered(block: Block, labels: Distinct | None) -> tuple[tuple[str, int], _Answers]:
        if asked and labels is None:
            raise InvalidInput("it has no labels: name a --label-column")
        result, count = reading.score(block.rows, false_alarm_rate=rate), len(block.rows)
        labels = labels or Distinct([], [], np.full(count, -1))
        files = getattr(block.rows, "names", ())
        return (block.source, block.first_row), _Answers(
            np.array(files, object) if files else np.array([block.source], object).repeat(count),
            np.zeros(count, int) if files else block.first_row + np.arange(count),
            result.score,
            result.p_value,
            result.anomaly,
            np.array([*labels.texts, None], object)[labels.codes],
            labels.among(normal),
        )

    # A series reads in the order of time, which the other model may not.
    parts = sorted(scan(answered, reading.blocks, column, asked, reading.spread), key=lambda part: part[0])
    if not sum(len(answers.rows) for _, answers in parts):
        raise InvalidInput("the data has no rows")
    return _Answers(*map(np.concatenate, zip(*(answers for _, answers in parts), strict=True)))


def _judgement(before: _Answers, after: _Answers, normal: Sequence[str], asked: bool) -> Judgement | None:
    known = after.is_normal | np.array([label is not None for label in after.labels])
    if not after.is_normal.any():
        if known.any() or asked:
            found = listing(dict.fromkeys(after.labels[known][:10_000].tolist()))
            problem = f"say with --normal which of the data's labels are normal: {found}"
            if asked:
                raise InvalidInput(problem)
            log.warning("to learn which model is better, %s", problem)
        return None
    if not known.all():
        log.warning("%s rows have no label, and don't count towards which model is better", f"{(~known).sum():,}")
    scores, flagged = (before.scores[known], after.scores[known]), (before.flagged[known], after.flagged[known])
    return judge(scores, flagged, ~after.is_normal[known])
