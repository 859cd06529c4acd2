"""Corrupting half of a table's training rows. The decoder must restore them, and a head on the encoder
must tell which rows and columns were changed, so both learn where the edge of the normal data runs."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_training.kinds.table.states import States
from latentd_training.observation import TrainingBatch

# Drawing noise would take a fifth of each step, so it comes from a pool.
_POOL_ROWS = 8192
_POOL_VALUES = 2**21
_HEAD_WEIGHT = 6.0


class Corruption(nn.Module):
    keep: Tensor
    added: Tensor
    marks: Tensor
    weights: Tensor

    def __init__(self, numbers: int, states: States, hidden: int) -> None:
        super().__init__()
        count, variables = min(_POOL_ROWS, max(1024, _POOL_VALUES // (numbers + states.width))), numbers + states.groups
        self.head = nn.Linear(hidden, 1 + variables)
        self._numbers, self.by_group = numbers, states.by_group

        # Odd rows are corrupted: half a little in every number, and half a lot in a few columns.
        few = torch.rand(count, variables) < 0.3 * torch.rand(count, 1) ** 2
        few[torch.arange(count), torch.randint(variables, (count,))] = True
        slightly = torch.rand(count, 1) < 0.5 * numbers / variables
        few &= ~slightly
        few[::2] = slightly[::2] = False
        noise = torch.randn(count, numbers) * (slightly * (0.1 + torch.rand(count, 1)) + 2.5 * few[:, :numbers])
        swapped = few[:, numbers:].index_select(1, states.slot_groups).float()
        new_states = swapped * _random_states(states, count) if states.width else swapped
        for name, buffer in {
            "keep": torch.cat([torch.ones(count, numbers), 1 - swapped], 1),
            "added": torch.cat([noise, new_states], 1),
            "marks": torch.cat([(noise != 0).any(1, keepdim=True), noise.abs() > 1], 1).float(),
            "weights": _HEAD_WEIGHT * torch.tensor([variables] + [1 / 3] * variables),
        }.items():
            self.register_buffer(name, buffer, persistent=False)

    def training_batch(self, clean: Tensor) -> TrainingBatch:
        count, pool = len(clean), len(self.added)
        start = int(torch.randint(max(1, pool - count), ()))
        rows = slice(start, start + count) if count < pool else torch.arange(count, device=clean.device) % pool
        if clean.shape[1] == self._numbers:
            return TrainingBatch(clean + self.added[rows], clean, self.marks[rows])
        shown = torch.addcmul(self.added[rows], clean, self.keep[rows])
        # A swap may have drawn the state that the cell already had.
        changed = self.by_group((shown - clean)[:, self._numbers :].abs()).clamp(max=1)
        marks = torch.cat([self.marks[rows], changed], 1)
        marks[:, 0] = torch.maximum(marks[:, 0], changed.amax(1))
        return TrainingBatch(shown, clean, marks)

    def loss(self, hidden: Tensor, marks: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.head(hidden), marks, self.weights, reduction="sum") / len(marks)

    def suspicion(self, hidden: Tensor) -> Tensor:
        """How much each row looks corrupted."""
        return F.softplus(F.linear(hidden, self.head.weight[:1], self.head.bias[:1]))


def _random_states(states: States, count: int) -> Tensor:
    options = (states.choices <= states.width).float()
    picked = states.choices.gather(1, torch.multinomial(options, count, replacement=True)).T
    return torch.zeros(count, states.width + 1).scatter_(1, picked, 1.0)[:, :-1]
