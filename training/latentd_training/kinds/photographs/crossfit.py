"""Every good image is scored by a judge that never saw its part. That names the suspects and sets the threshold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentd.rows import Array
from latentd_runtime.progress import progress
from latentd_training.kinds.photographs.centres import rough_centres
from latentd_training.kinds.photographs.flaws import Flawed, View
from latentd_training.kinds.photographs.judge import ODDS_WEIGHT, Judge, Seen
from latentd_training.kinds.photographs.panel import Panel, standing_out
from latentd_training.kinds.photographs.parts import folds_by, parts_of
from latentd_training.kinds.photographs.spotter import Spotter

_FOLDS = 5
_PANEL = 3  # of their judges make the model. One fitted anew might not score as those that set the threshold did.
# A suspect lies this far above the median: in robust deviations, and in the score itself, which is a logarithm.
_SUSPECT_DEVIATIONS, _SUSPECT_MARGIN = 3.0, 1.2
_DOUBTED = 0.12  # of the images; the suspects are among them
_FIRST_EFFORT = 0.3  # of the spotter that only helps to find them
_DEFECT_PATCHES = 3


class Material(NamedTuple):
    view: View
    features: Tensor  # [images, patches, values]
    grid: tuple[int, int]
    flaws: Flawed
    # For each image:
    is_void: Array
    is_vouched: Array  # a reviewer has called it normal
    is_defect: Array  # a reviewer has called it an anomaly


class Learned(NamedTuple):
    spotter: Spotter
    panel: Panel
    # For each image:
    scores: Array
    heat: Array
    parts: Array
    is_suspect: Array


@torch.no_grad()
def learn(material: Material, generator: np.random.Generator) -> Learned:
    parts = parts_of(material.features)
    folds, is_usable = folds_by(parts, _FOLDS, generator), ~material.is_defect & ~material.is_void
    halves, may_be_doubted = folds_by(parts, 2, generator), is_usable & ~material.is_vouched

    def plain(scores: Array) -> Array:
        """A few defects that are alike would make each other look normal, so the strangest images don't teach."""
        return np.asarray(is_usable & ~(may_be_doubted & (scores > _undoubted(scores[is_usable]))))

    _, seen = _spotted(material, is_usable, halves, _FIRST_EFFORT)
    scores = _rough_scores(seen, is_usable, material.grid)
    nowhere = torch.zeros(len(folds), 0, dtype=torch.long)
    scores, heat, _ = _out_of_fold(material, seen, plain(scores), nowhere, folds, "looking for suspects")
    # A verdict doesn't say where the defect is, so the image's hottest patches stand for it.
    hottest = torch.from_numpy(heat).flatten(1).topk(min(_DEFECT_PATCHES, heat[0].size)).indices
    for _ in range(2):  # again only if a suspect has taught: it may stand out once its likes are gone
        teaches = plain(scores)
        spotter, seen = _spotted(material, teaches, halves, 1.0)
        scores, heat, judges = _out_of_fold(material, seen, teaches, hottest, folds, "cross-fitting")
        is_strange = may_be_doubted & (scores > _limit(scores[is_usable], len(np.unique(parts[is_usable]))))
        if not (is_strange & teaches).any():
            break
    is_suspect = (is_strange & ~teaches) | material.is_void
    return Learned(spotter, Panel(judges[:_PANEL]), scores, heat, parts, is_suspect)


def _indexes(chosen: Array) -> Tensor:
    return torch.from_numpy(np.flatnonzero(chosen))


def _spotted(material: Material, is_good: Array, halves: Array, effort: float) -> tuple[Spotter, Seen]:
    taught = [_indexes(own if (own := is_good & (halves == half)).any() else is_good) for half in (0, 1)]
    spotter = Spotter(material.view, taught, material.grid, effort)
    spots = torch.empty(material.features.shape[:2])
    for half in np.unique(halves).tolist():
        for images in _indexes(halves == half).split(8):
            spots[images] = spotter.members[1 - half](material.view(images))
    return spotter, Seen(material.features, spots)


def _rough_scores(seen: Seen, is_good: Array, grid: tuple[int, int]) -> Array:
    """By parts too plain to learn what only a few images show."""
    places = _indexes(is_good.repeat(seen.features.shape[1]))
    centres = rough_centres(seen.features.flatten(0, 1)[places[torch.randperm(len(places))[:8000]]])
    novelty = torch.stack([centres(image) for image in seen.features])
    heat = (novelty / novelty[is_good].mean(0)).log() + ODDS_WEIGHT * seen.spots.relu()
    return standing_out(heat.reshape(-1, 1, *grid)).numpy()


def _undoubted(scores: Array) -> float:
    """The highest score that is not doubted. Of few images, one too many may take a whole kind of good part away."""
    return float(np.sort(scores)[-1 - int(_DOUBTED * len(scores))])


def _limit(scores: Array, parts: int) -> float:
    """With few parts the spread is uncertain, and the limit lies further out."""
    limit, least = np.inf, _undoubted(scores)
    for _ in range(3):  # the suspects themselves widen the spread
        low, median, high = np.quantile(scores[scores <= limit], [0.25, 0.5, 0.75])
        margin = _SUSPECT_DEVIATIONS * (1 + 3 / parts) * (high - low) / 1.349
        limit = max(median + max(margin, _SUSPECT_MARGIN), least)
    return float(limit)


def _judge(material: Material, seen: Seen, is_good: Array, defect_places: Tensor, is_shown: Array) -> Judge:
    good = _indexes(is_good & is_shown if (is_good & is_shown).any() else is_good)
    flawed = material.flaws.only(torch.from_numpy(is_good & is_shown)[material.flaws.owners])
    confirmed = _indexes(material.is_defect & is_shown)
    defects = seen.features[confirmed[:, None], defect_places[confirmed]].flatten(0, 1)
    return Judge(seen, good, torch.from_numpy(material.is_vouched), flawed, defects, material.grid)


def _out_of_fold(
    material: Material, seen: Seen, is_good: Array, defect_places: Tensor, folds: Array, title: str
) -> tuple[Array, Array, list[Judge]]:
    scores, heat, judges = torch.zeros(len(folds)), torch.zeros(len(folds), *material.grid), []
    with progress(title) as report:
        for fold in np.unique(folds).tolist():
            held = _indexes(folds == fold)
            judges.append(_judge(material, seen, is_good, defect_places, folds != fold))
            scores[held], heat[held] = Panel(judges[-1:]).of(seen, held)
            report((fold + 1) / _FOLDS, f"{fold + 1} of {_FOLDS} folds")
    return scores.numpy(), heat.numpy(), judges
