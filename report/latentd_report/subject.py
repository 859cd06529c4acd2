"""What a report is about: a model, its history, and a bounded sample of scored data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentd.errors import InvalidInput
from latentd.results import Codes
from latentd.rows import Array, Cells, Images, Rows, take
from latentd.values import label_key, listing
from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import Distinct, distinct
from latentd_files.scanning import scan
from latentd_files.sources import Source
from latentd_runtime.chronology import reading_for
from latentd_runtime.model import Model

_MOST_ITEMS = 2000
_MOST_ITEM_VALUES = 2**26
WORST_ITEMS = 12


class Item(NamedTuple):
    place: str
    rows: Rows  # just this one, as the user gave it
    score: float
    label: str | None


@dataclass
class Subject:
    model: Model
    history: Mapping[str, bytes]
    # Of every row:
    scores: Array
    flagged: Array
    labelled: Array
    is_anomaly: Array | None  # of the labelled rows, where there are labels of both kinds
    # Of a random sample:
    tensor: Array
    labels: Distinct | None
    normal: Array
    worst: list[Item]

    @property
    def can_draw(self) -> bool:
        return "decode" in self.model.manifest.operations

    def rows(self, indexes: Array | slice) -> Rows:
        return self.model.kind.rows_of(self.tensor[indexes])

    @cached_property
    def codes(self) -> Codes:
        return self.model.encode(self.rows(slice(None)))


class _Scored(NamedTuple):
    block: Block
    tensor: Array
    scores: Array
    flagged: Array
    labels: Distinct | None


def gather(
    model: Model,
    history: Mapping[str, bytes],
    sources: Sequence[Source],
    label_column: str | None = None,
    normal: Sequence[str] = (),
) -> Subject:
    info = model.info()
    column, normal_labels = label_column or info.label_column, normal or info.normal_labels or info.labels
    reading, generator = reading_for(model, sources, ReadPlan.by(info, [column])), np.random.default_rng(0)
    # A backbone takes long over each image.
    most = (
        min(_MOST_ITEMS, max(16, _MOST_ITEM_VALUES // model.sizes.row_values)) if "decode" in info.operations else 128
    )

    def scored(block: Block, labels: Distinct | None) -> _Scored:
        tensor = model.codec.read(block.rows).checked()
        result = reading.score(tensor if isinstance(block.rows, Images) else block.rows)  # files are decoded once
        return _Scored(block, tensor, result.score, result.anomaly, labels)

    per_row, worst = [], list[Item]()
    keys, tensor, texts = np.empty(0), model.codec.read(Images([])).tensor, np.empty(0, object)
    for part in scan(scored, reading.blocks, column, bool(label_column), reading.spread):
        labels = part.labels or Distinct([], [], np.full(len(part.scores), -1))
        own_texts = np.array([*labels.texts, None], object)[labels.codes]
        per_row.append(
            (part.scores, part.flagged, (labels.codes >= 0) | labels.among(normal_labels), labels.among(normal_labels))
        )
        worst = sorted([*worst, *_worst_of(part, own_texts)], key=lambda item: -item.score)[:WORST_ITEMS]
        keys = np.concatenate([keys, generator.random(len(part.scores))])
        kept = np.argsort(keys)[:most]
        keys, tensor, texts = (
            keys[kept],
            np.concatenate([tensor, part.tensor])[kept],
            np.concatenate([texts, own_texts])[kept],
        )
    scores, flagged, labelled, is_normal = map(np.concatenate, zip(*per_row, strict=True))
    if not len(scores):
        raise InvalidInput("the data has no rows")
    if normal and not is_normal.any():
        raise InvalidInput(f"no row has a normal label ({listing(normal)})")
    is_anomaly = ~is_normal[labelled] if 0 < is_normal.sum() < labelled.sum() else None
    sampled = distinct(Cells(texts.tolist()), label_key)
    usual = sampled.among(normal_labels)
    return Subject(
        model,
        history,
        scores,
        flagged,
        labelled,
        is_anomaly,
        tensor,
        sampled if sampled.keys else None,
        usual if usual.any() else ~usual,
        worst,
    )


def _worst_of(part: _Scored, labels: Array) -> list[Item]:
    block, items = part.block, []
    for row in np.argsort(-part.scores, kind="stable")[:WORST_ITEMS].tolist():
        rows = take(block.rows, np.array([row]))
        path = str(rows.names[0]) if isinstance(rows, Images) else block.source
        place = (
            "/".join(path.split("/")[-2:])
            if isinstance(rows, Images)
            else f"{path.rpartition('/')[2]}, row {block.first_row + row}"
        )
        items.append(Item(place, rows, float(part.scores[row]), labels[row]))
    return items
