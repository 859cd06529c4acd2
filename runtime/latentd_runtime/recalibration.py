"""Calibrating a model on normal rows, through the very graph that will score."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd.values import listing
from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import Distinct
from latentd_files.scanning import all_blocks, scan
from latentd_files.sources import Source
from latentd_runtime.calibration import fit_calibration
from latentd_runtime.folder import ModelFiles
from latentd_runtime.model import Model
from latentd_runtime.schema import ImageSchema

_CHUNK_VALUES = 2**22
# Not the maximum: one stray pixel is hot in most normal images, and beside it no defect would show.
_HOT_SHARE = 0.98


def normal_tensors(model: Model, sources: Sequence[Source]) -> Iterator[Array]:
    """The sources' rows as the graphs take them. Where they have labels, only those that the model knows as normal."""
    labels, found = model.manifest.labels, False

    def normal_part(block: Block, given: Distinct | None) -> Array:
        tensor = model.codec.read(block.rows).checked()
        return tensor[given.among(labels.normal)] if given and labels.normal else tensor

    blocks = all_blocks(sources, ReadPlan.by(model.info(), [labels.column]))
    for tensor in scan(normal_part, blocks, labels.column if labels.normal else None, labels_required=False):
        if len(tensor):
            found = True
            yield tensor
    if not found:
        raise InvalidInput(
            f"no row has a normal label ({listing(labels.normal)})" if labels.normal else "the data has no rows"
        )


def raw_scores(model: Model, tensors: Iterable[Array]) -> tuple[Array, Array | None]:
    """Each row's score and, for images, the heat that its hottest places pass."""
    has_heat = isinstance(model.manifest.schema, ImageSchema)
    session, step = model.graphs.session("scorer.onnx"), max(1, _CHUNK_VALUES // model.row_values)
    scores, hottest = [], []
    for tensor in tensors:
        for start in range(0, len(tensor), step):
            outputs = session.run(["score", "heatmap"] if has_heat else ["score"], [tensor[start : start + step]])
            scores.append(outputs[0])
            hottest += [np.quantile(heat, _HOT_SHARE, axis=(1, 2)) for heat in outputs[1:]]
    return np.concatenate(scores), np.concatenate(hottest) if has_heat else None


def recalibrated(model: Model, tensors: Iterable[Array], false_alarm_rate: float | None = None) -> ModelFiles:
    return calibrated_on(model, *raw_scores(model, tensors), false_alarm_rate)


def calibrated_on(
    model: Model, scores: Array, hottest: Array | None, false_alarm_rate: float | None = None
) -> ModelFiles:
    if not np.isfinite(scores).all():
        raise InvalidInput("the model gives normal rows scores that are not finite")
    calibration = fit_calibration(scores, false_alarm_rate or model.manifest.calibration.false_alarm_rate, hottest)
    return replace(model.files, manifest=msgspec.structs.replace(model.manifest, calibration=calibration))
