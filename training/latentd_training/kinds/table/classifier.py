"""A small network that tells confirmed anomalies from normal rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from latentd.rows import Array

_HIDDEN = 64
_STEPS = 120
_LEARNING_RATE = 0.01
_NORMAL_ROWS, _ANOMALIES, _CLEARED_ROWS = 160, 48, 16  # in a batch
_NOISE = 0.2
_WEIGHT_DECAY = 0.005
_COLUMN_DECAY = 0.015  # draws all the weights of a column to zero, since a few rows agree in many columns by chance


class Classifier(NamedTuple):
    first: Tensor
    bias: Tensor
    second: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return ((features @ self.first + self.bias).relu() * self.second).sum(-1)


@torch.enable_grad()
def fit_classifiers(normal: Tensor, anomalies: Tensor, cleared: Tensor, left_out: Sequence[Array]) -> list[Classifier]:
    """One for each mask of normal rows to leave out. All start alike and see the same batches, so they end alike."""
    count, width = len(left_out), normal.shape[1]
    starts = torch.randn(width, _HIDDEN) * 0.5 / width**0.5, torch.randn(1, _HIDDEN) * 0.3, torch.randn(1, _HIDDEN) / 20
    all_of_them = Classifier(*(start.repeat(count, 1, 1).requires_grad_() for start in starts))
    offsets = torch.zeros(count, 1, requires_grad=True)
    optimiser = torch.optim.Adam([*all_of_them, offsets], fused=True)
    counted = torch.from_numpy(~np.stack(left_out)).float()
    sizes = [_NORMAL_ROWS, _CLEARED_ROWS * bool(len(cleared)), _ANOMALIES]
    sides = torch.tensor([1.0, 1.0, -1.0]).repeat_interleave(torch.tensor(sizes))
    reviewed = torch.tensor([0.1 / _CLEARED_ROWS, 0.5 / _ANOMALIES]).repeat_interleave(torch.tensor(sizes[1:]))
    for step in range(_STEPS):
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 2 * (1 - step / _STEPS))
        drawn = torch.randint(len(normal), (_NORMAL_ROWS,))
        turns = [(step * size + torch.arange(size)) for size in sizes[1:]]
        batch = torch.cat(
            [normal[drawn], cleared[turns[0] % max(1, len(cleared))], anomalies[turns[1] % len(anomalies)]]
        )
        weights = counted[:, drawn]
        weights = torch.cat([0.5 * weights / weights.sum(1, keepdim=True).clamp(min=1), reviewed.expand(count, -1)], 1)
        loss = (F.softplus(sides * (all_of_them(batch + _NOISE * torch.randn_like(batch)) + offsets)) * weights).sum()
        decay = _WEIGHT_DECAY / 2 * (all_of_them.first.square().sum() + all_of_them.second.square().sum())
        optimiser.zero_grad()
        torch.autograd.backward(loss + decay + _COLUMN_DECAY * all_of_them.first.norm(dim=2).sum())
        optimiser.step()
    return [Classifier(*(part[index].detach().clone() for part in all_of_them)) for index in range(count)]
