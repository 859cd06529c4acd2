"""Calibrating a model on normal rows, through the very graph that will score."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array, Rows, take
from latentd.values import listing
from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import Distinct
from latentd_files.scanning import all_blocks, scan
from latentd_files.sources import Source
from latentd_runtime.calibration import fit_calibration
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import SCORER
from latentd_runtime.kinds.base import RunScorer
from latentd_runtime.kinds.choice import kind_of
from latentd_runtime.manifest import Schema
from latentd_runtime.model import Model

log = logging.getLogger("latentd")

_CHUNK_VALUES = 2**22
_MOST_KEPT_ROWS = 1_000_000


def normal_tensors(model: Model, sources: Sequence[Source], kept: list[Rows] | None = None) -> Iterator[Array]:
    """The sources' rows as the graphs take them. Where they have labels, only those that the model knows as normal.

    They are also added to `kept`, as they were given: of a series, the first million or so.
    """
    labels, found, impossible = model.manifest.labels, False, 0

    def normal_part(block: Block, given: Distinct | None) -> Array:
        nonlocal impossible
        tensor = model.codec.read(block.rows).checked()
        normal = given.among(labels.normal) if given and labels.normal else np.ones(len(tensor), bool)
        if kept is not None and model.kind.facts.time_columns and sum(map(len, kept)) < _MOST_KEPT_ROWS:
            kept.append(take(block.rows, np.flatnonzero(normal)))
        # A few of these would put the threshold above every other anomaly.
        past_limits = normal & model.kind.impossible(tensor)
        impossible += int(past_limits.sum())
        normal = np.flatnonzero(normal & ~past_limits)
        if kept is not None and not model.kind.facts.time_columns:
            kept.append(take(block.rows, normal))
        return tensor if len(normal) == len(tensor) else tensor[normal]

    blocks = all_blocks(sources, ReadPlan.by(model.info(), [labels.column]))
    for tensor in scan(normal_part, blocks, labels.column if labels.normal else None, labels_required=False):
        if len(tensor):
            found = True
            yield tensor
    if impossible:
        problem = f"{impossible:,} rows have a value past its column's limits, which inspect shows"
        if not found:
            raise InvalidInput(f"all {problem}; train anew with --from, and --range to change them")
        log.warning("%s, so they are left out", problem)
    if not found:
        raise InvalidInput(
            f"no row has a normal label ({listing(labels.normal)})" if labels.normal else "the data has no rows"
        )


def raw_scores(schema: Schema, run: RunScorer, tensors: Iterable[Array]) -> tuple[Array, Array | None]:
    """What `fit_calibration` takes."""
    parts = []
    for tensor in tensors:
        step = max(1, _CHUNK_VALUES // tensor[0].size)
        parts += [kind_of(schema).calibration_scores(run, tensor[at : at + step]) for at in range(0, len(tensor), step)]
    scores, hottest = zip(*parts, strict=True)
    return np.concatenate(scores), None if hottest[0] is None else np.concatenate(hottest)


def scores_of(model: Model, tensors: Iterable[Array]) -> tuple[Array, Array | None]:
    return raw_scores(model.manifest.schema, model.graphs.session(SCORER).run, map(model.kind.for_graphs, tensors))


def recalibrated(model: Model, sources: Sequence[Source], false_alarm_rate: float | None = None) -> ModelFiles:
    kept: list[Rows] | None = [] if model.info().time_columns or model.info().group_column else None
    files = calibrated_on(model, *scores_of(model, normal_tensors(model, sources, kept)), false_alarm_rate)
    return replace(files, manifest=model.kind.calibrated_in_order(files.manifest, kept or []))


def calibrated_on(
    model: Model, scores: Array, hottest: Array | None, false_alarm_rate: float | None = None
) -> ModelFiles:
    before = model.manifest.calibration
    calibration = fit_calibration(scores, false_alarm_rate or before.false_alarm_rate, hottest, before.has_light_tail)
    return replace(model.files, manifest=msgspec.structs.replace(model.manifest, calibration=calibration))
