"""What a report is about: every row's result, the most unusual items, and a bounded sample."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentd.errors import InvalidInput
from latentd.results import Codes, Scores
from latentd.rows import Array, Cells, Images, Rows
from latentd.values import label_key, listing
from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import Distinct, distinct
from latentd_files.scanning import scan
from latentd_files.sources import Source
from latentd_report.view import Details, View
from latentd_runtime import trained_rows
from latentd_runtime.model import Model

HIGHEST_RATE = 0.1  # to which the page lets the false-alarm rate be moved
_MOST_SAMPLED = 2000
_MOST_SAMPLED_VALUES = 2**26
_MOST_LATEST_VALUES = 2**21


@dataclass(order=True)
class Item:
    rank: tuple[float, float, int]  # the most unusual is the greatest
    position: int = field(compare=False)  # among all the rows
    label: str | None = field(compare=False)
    details: Details = field(compare=False)


class Every(NamedTuple):
    """An entry for each row."""

    score: Array
    p_value: Array
    place: Array  # on the timeline
    labelled: Array
    normal: Array
    hash: Array


@dataclass
class Subject:
    view: View
    history: Mapping[str, bytes]
    every: Every
    files: dict[str, tuple[int, int]]  # each one's rows, and how many are flagged
    items: list[Item]  # the most unusual first
    latest: Array  # the last rows, as the graphs take them
    # Of a random sample:
    tensor: Array
    labels: Distinct | None
    normal: Array

    @property
    def model(self) -> Model:
        return self.view.model

    @property
    def rate(self) -> float:
        return self.model.manifest.calibration.false_alarm_rate

    @cached_property
    def flagged(self) -> Array:
        return self.every.p_value <= self.rate

    @cached_property
    def is_anomaly(self) -> Array | None:
        """Of the labelled rows, where there are labels of both kinds."""
        every = self.every
        return ~every.normal[every.labelled] if 0 < every.normal.sum() < every.labelled.sum() else None

    @property
    def can_draw(self) -> bool:
        return "decode" in self.model.manifest.operations

    def rows(self, indexes: Array | slice) -> Rows:
        return self.model.kind.rows_of(self.tensor[indexes])

    @cached_property
    def codes(self) -> Codes:
        return self.model.encode(self.rows(slice(None)))


class _Sample:
    def __init__(self, model: Model) -> None:
        # A backbone takes long over each image.
        has_backbone = "decode" not in model.manifest.operations
        self._most = (
            128 if has_backbone else min(_MOST_SAMPLED, max(16, _MOST_SAMPLED_VALUES // model.sizes.row_values))
        )
        self._generator, self._keys = np.random.default_rng(0), np.empty(0)
        self.tensor, self.labels = model.codec.read(Images([])).tensor, np.empty(0, object)

    def add(self, tensor: Array, labels: Array) -> None:
        keys = np.concatenate([self._keys, self._generator.random(len(tensor))])
        kept = np.argsort(keys)[: self._most]
        self._keys = keys[kept]
        self.tensor, self.labels = (
            np.concatenate([self.tensor, tensor])[kept],
            np.concatenate([self.labels, labels])[kept],
        )


def gather(
    view: View,
    history: Mapping[str, bytes],
    sources: Sequence[Source],
    label_column: str | None = None,
    normal: Sequence[str] = (),
) -> Subject:
    model, info = view.model, view.model.info()
    column, normal_labels = label_column or info.label_column, normal or info.normal_labels or info.labels
    items: list[Item] = []

    def scored(block: Block, labels: Distinct | None) -> tuple[Block, Array, Scores, Distinct, dict[int, Details]]:
        tensor = model.codec.read(block.rows).checked()
        scores = view.score(block, tensor)
        least = -items[0].rank[0] if len(items) == view.most_items else max(HIGHEST_RATE, info.false_alarm_rate)
        rows = np.lexsort((-scores.score, scores.p_value))[: min(view.most_items, (scores.p_value <= least).sum())]
        details = dict(zip(rows.tolist(), view.details(block, rows, tensor, scores), strict=True))
        return block, tensor, scores, labels or Distinct([], [], np.full(len(scores), -1)), details

    sample, parts, rows_in, flagged_in = _Sample(model), list[Any](), Counter[str](), Counter[str]()
    latest, most_latest = sample.tensor, max(1, _MOST_LATEST_VALUES // model.sizes.row_values)
    blocks = view.blocks(sources, ReadPlan.by(info, [column, *view.beside]))
    for block, tensor, scores, labels, details in scan(scored, blocks, column, bool(label_column), view.spread):
        start, texts = rows_in.total(), np.array([*labels.texts, None], object)[labels.codes]
        for row, shown in details.items():
            item = Item((-scores.p_value[row], scores.score[row], -start - row), start + row, texts[row], shown)
            (heapq.heappush if len(items) < view.most_items else heapq.heappushpop)(items, item)
        times, is_normal = view.times(block), labels.among(normal_labels)
        places = np.arange(start + 1.0, start + 1 + len(scores)) if times is None else times
        parts.append(
            (
                scores.score,
                scores.p_value,
                places,
                (labels.codes >= 0) | is_normal,
                is_normal,
                trained_rows.row_hashes(tensor),
            )
        )
        rows_in[block.source] += len(scores)
        flagged_in[block.source] += int(scores.anomaly.sum())
        sample.add(tensor, texts)
        in_order = tensor[::-1] if scores.course and scores.course.newest_first else tensor
        latest = np.concatenate([latest, in_order[-most_latest:]])[-most_latest:]

    every = Every(*map(np.concatenate, zip(*parts, strict=True)))
    if not len(every.score):
        raise InvalidInput("the data has no rows")
    if normal and not every.normal.any():
        raise InvalidInput(f"no row has a normal label ({listing(normal)})")
    sampled = distinct(Cells(sample.labels.tolist()), label_key)
    usual = sampled.among(normal_labels)
    return Subject(
        view=view,
        history=history,
        every=every,
        files={name: (count, flagged_in[name]) for name, count in rows_in.items()},
        items=sorted(items, reverse=True),
        latest=latest,
        tensor=sample.tensor,
        labels=sampled if sampled.keys else None,
        normal=usual if usual.any() else ~usual,
    )
