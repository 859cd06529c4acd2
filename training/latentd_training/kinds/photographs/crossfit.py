"""Every good image is scored by a judge that never saw its part. That names the suspects and sets the threshold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentd.rows import Array
from latentd_runtime.progress import progress
from latentd_training.kinds.photographs.centres import rough_centres
from latentd_training.kinds.photographs.judge import Flawed, Judge
from latentd_training.kinds.photographs.parts import FOLDS, folds_by, parts_of

_SUSPECT = 4.0  # robust deviations above the median
_MOST_SUSPECTS = 0.15
_DEFECT_PATCHES = 3
_DEFECTS_WEIGHT, _ENOUGH_DEFECTS = 0.5, 10  # beside 1 for all made-up flaws


class Material(NamedTuple):
    features: Tensor  # [images, patches, values]
    grid: tuple[int, int]
    flaws: Flawed
    # For each image:
    is_void: Array
    is_vouched: Array  # a reviewer has called it normal
    is_defect: Array  # a reviewer has called it an anomaly


class Learned(NamedTuple):
    judge: Judge
    # For each image:
    scores: Array
    heat: Array
    parts: Array
    is_suspect: Array


@torch.no_grad()
def learn(material: Material, generator: np.random.Generator) -> Learned:
    parts = parts_of(material.features)
    folds = folds_by(parts, generator)
    is_usable = ~material.is_defect & ~material.is_void

    def stand_out(scores: Array) -> Array:
        limit = _limit(scores[is_usable], len(np.unique(parts[is_usable])))
        strange: Array = (scores > limit) & is_usable & ~material.is_vouched
        return strange

    # Two defects that are alike would each make the other look normal, so the glaring ones teach no fold.
    flawed, teaches = material.flaws, is_usable & ~stand_out(_rough_scores(material.features, is_usable))
    scores, heat = _out_of_fold(material, flawed, teaches, folds)
    if material.is_defect.any():
        flawed = _with_defects(material, heat)
        scores, heat = _out_of_fold(material, flawed, teaches, folds)
    is_suspect = stand_out(scores) | material.is_void
    judge = _judge(material, flawed, is_usable & ~is_suspect, np.ones(len(folds), bool))
    return Learned(judge, scores, heat, parts, is_suspect)


def _rough_scores(features: Tensor, is_good: Array) -> Array:
    each = features.shape[1]
    places = torch.from_numpy(np.flatnonzero(is_good.repeat(each)))
    centres = rough_centres(features.flatten(0, 1)[places[torch.randperm(len(places))[:8000]]])
    return torch.stack([centres(image).max().log() for image in features]).numpy()


def _limit(scores: Array, parts: int) -> float:
    """With few parts the spread is uncertain, and the limit lies further out."""
    low, median, high, most = np.quantile(scores, [0.25, 0.5, 0.75, 1 - _MOST_SUSPECTS])
    return float(max(median + _SUSPECT * (1 + 5 / parts) * (high - low) / 1.349, most))


def _judge(material: Material, flawed: Flawed, is_good: Array, is_seen: Array) -> Judge:
    good = torch.from_numpy(np.flatnonzero(is_good & is_seen if (is_good & is_seen).any() else is_good))
    flawed = flawed.only(torch.from_numpy((is_good | material.is_defect) & is_seen)[flawed.owners])
    return Judge(material.features, good, torch.from_numpy(material.is_vouched), flawed, material.grid)


def _out_of_fold(material: Material, flawed: Flawed, is_good: Array, folds: Array) -> tuple[Array, Array]:
    scores, heat = torch.zeros(len(folds)), torch.zeros(len(folds), *material.grid)
    with progress("cross-fitting") as report:
        for fold in np.unique(folds).tolist():
            held = torch.from_numpy(np.flatnonzero(folds == fold))
            scores[held], heat[held] = _judge(material, flawed, is_good, folds != fold).of(material.features, held)
            report((fold + 1) / FOLDS, f"{fold + 1} of {FOLDS} folds")
    return scores.numpy(), heat.numpy()


def _with_defects(material: Material, heat: Array) -> Flawed:
    """A verdict doesn't say where the defect is, so the image's hottest patches stand for it."""
    images = torch.from_numpy(np.flatnonzero(material.is_defect))
    if not len(images):
        return material.flaws
    hottest = torch.from_numpy(heat)[images].flatten(1).topk(min(_DEFECT_PATCHES, heat[0].size))
    weights = (hottest.values / hottest.values[:, :1]).pow(3).flatten()
    total = _DEFECTS_WEIGHT * min(1, len(images) / _ENOUGH_DEFECTS) * max(float(material.flaws.weights.sum()), 1)
    patches = material.features[images[:, None], hottest.indices].flatten(0, 1).float()
    found = Flawed(patches, weights * total / weights.sum(), images.repeat_interleave(hottest.indices.shape[1]))
    return Flawed(*(torch.cat(pair) for pair in zip(material.flaws, found, strict=True)))
