"""The default score for tables."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from latentd.rows import Array
from latentd_runtime.progress import progress
from latentd_training.kinds.table.observation import TableObservation
from latentd_training.kinds.table.reference import Reference
from latentd_training.scores import Pass, Score, in_batches, run
from latentd_training.vae import Vae

_NETWORK_SIGNS = 2
_GROUP_WEIGHT = 2.5
_FLOOR = 0.3  # of a sign's mean: differences far below the usual say nothing
_LEAST_SPREAD = 0.02


class Folds(NamedTuple):
    """Normal rows in random order. Each is judged by a reference that was made without its fold."""

    rows: Tensor
    as_new: Tensor  # as they would be read had they come after training
    folds: Array  # -1 for a row that is not judged
    is_held_out: Array  # from the network


class Judged(NamedTuple):
    points: Tensor
    signs: Tensor  # standardised
    folds: Array


def _weights(rows: int, width: int, has_groups: bool) -> Tensor:
    """Of `Reference.distances`, the distance from a group's baseline, the encoder's suspicion and the decoder's
    residual. What takes many rows to learn counts for less where there are few, and the middle for more."""
    whitening, network = rows / (rows + 3 * width), rows / (rows + 150)
    middle = max(0.1, 0.7 * 300 / (rows + 300))
    of_group = [_GROUP_WEIGHT] * has_groups
    weights = torch.tensor([0.5, whitening, 0.4, 0.4, 1.1, 0.4, middle, *of_group, 0.25 * network, 0.9 * network])
    return weights / weights.sum()


class TableScore(Score):
    """Nine signs of strangeness. Each is logged and standardised on normal rows, and only its high side counts."""

    def __init__(self, vae: Vae, normal: Folds) -> None:
        super().__init__(vae)
        table = self.table
        self._has_groups = normal.rows.shape[1] > table.columns
        points, judged = table.points(normal.rows), torch.from_numpy(normal.folds >= 0)
        folds = np.unique(normal.folds[normal.folds >= 0])
        with progress("measuring normal rows") as report:
            self.reference = Reference(points, table.states)
            self.weights = _weights(len(points), points.shape[1], self._has_groups)
            signs = torch.zeros(len(points), len(self.weights))
            for done, fold in enumerate(folds, 1):
                report(done / (len(folds) + 1), f"fold {done} of {len(folds)}")
                own = normal.folds == fold
                others = Reference(points[~own], table.states)
                signs[own, :-_NETWORK_SIGNS] = in_batches(partial(self._distances, others), normal.as_new[own])
        signs = signs[judged]
        signs[:, -_NETWORK_SIGNS:] = in_batches(lambda rows: self._network_signs(run(vae, rows)), normal.as_new[judged])

        means = signs.minimum(20 * signs.quantile(0.99, 0)).mean(0)  # one wild row must not mute a sign
        varies = signs.std(0) > 1e-4
        self.floors = torch.where(varies, _FLOOR * means, 1.0)
        logs = _as_if_held_out((signs + self.floors).log(), normal.is_held_out[normal.folds >= 0])
        self.typical, self.spread = logs.mean(0), torch.where(varies, logs.std(0).clamp(min=_LEAST_SPREAD), 1.0)
        self.judged = Judged(points[judged], (logs - self.typical) / self.spread, normal.folds[normal.folds >= 0])
        self.normal_scores, self.usual_gap = self.joined(self.judged.signs), float(means[0])

    @property
    def table(self) -> TableObservation:
        return cast(TableObservation, self.vae.observation)

    def _distances(self, reference: Reference, rows: Tensor) -> Tensor:
        distances, first = reference.distances(self.table.points(rows)), self.table.columns
        return torch.cat([distances, rows[:, first : first + 1].float()], 1) if self._has_groups else distances

    def _network_signs(self, passed: Pass) -> Tensor:
        table = self.table
        assert table.corruption is not None
        residual = table.surprises(passed.features, passed.output).sum(1, keepdim=True).relu().sqrt()
        return torch.cat([table.corruption.suspicion(passed.posterior.hidden), residual], 1)

    def signs(self, passed: Pass) -> Tensor:
        signs = torch.cat([self._distances(self.reference, passed.rows), self._network_signs(passed)], 1)
        return ((signs + self.floors).log() - self.typical) / self.spread

    def joined(self, signs: Tensor) -> Tensor:
        excess = F.softplus(signs.clamp(min=-30))
        return (excess * excess * self.weights).sum(1).sqrt()

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        return self.joined(self.signs(passed)), passed.errors


def _as_if_held_out(logs: Tensor, is_held_out: Array) -> Tensor:
    """The network flatters the rows that it was trained on, so their signs are raised to the others' level."""
    if is_held_out.all() or is_held_out.sum() < 2:
        return logs
    held, seen = logs[is_held_out, -_NETWORK_SIGNS:], logs[~is_held_out, -_NETWORK_SIGNS:]
    widening = (held.std(0) / seen.std(0).clamp(min=1e-6)).clamp(1, 4)
    logs[~is_held_out, -_NETWORK_SIGNS:] = (seen - seen.mean(0)) * widening + held.mean(0).maximum(seen.mean(0))
    return logs
