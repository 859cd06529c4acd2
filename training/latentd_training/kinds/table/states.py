"""The discrete part of a table: categories, and numbers that are missing or special."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from latentd_runtime.kinds.table.schema import CategoryColumn, ColumnSchema
from latentd_training.kinds.table.sums import SumByOwner

# Past this many, a column's rarest categories share one slot.
MOST_SLOTS = 128
GAP = -1.7e308  # stands for NaN, which equals nothing
_LARGEST_LOGIT = 15.0


class _Slot(NamedTuple):
    column: int
    low: float  # the values that it stands for, ends included
    high: float
    value: float  # as it is written back


def _slots_of(index: int, column: ColumnSchema) -> list[_Slot]:
    if isinstance(column, CategoryColumn):
        count = len(column.categories)
        slots = [_Slot(index, code, code, code) for code in range(min(count, MOST_SLOTS))]
        slots[-1] = slots[-1]._replace(high=count - 1)
    else:  # with some room, since the value may have passed through float32
        slots = [_Slot(index, value - 1e-7 * abs(value), value + 1e-7 * abs(value), value) for value in column.specials]
    return [*slots, _Slot(index, GAP, GAP, math.nan)] if column.has_missing else slots


class States(nn.Module):
    """Each state is a slot of a one-hot vector, and the slots of a column form a group. An ordinary
    number has no slot: it is the state of its group whose logit is 0."""

    slot_columns: Tensor
    lows: Tensor
    highs: Tensor
    slot_groups: Tensor
    holds_numbers: Tensor
    columns: Tensor
    choices: Tensor
    values: Tensor
    spans: Tensor

    def __init__(self, columns: list[ColumnSchema]) -> None:
        super().__init__()
        groups = [slots for index, column in enumerate(columns) if (slots := _slots_of(index, column))]
        slots = [slot for group in groups for slot in group]
        self.width, self.groups = len(slots), len(groups)
        slot_groups = torch.tensor([number for number, group in enumerate(groups) for _ in group], dtype=torch.long)
        holds_numbers = [not isinstance(columns[group[0].column], CategoryColumn) for group in groups]
        # Each group's options, padded to one length. Two made-up slots stand for "a number" and for padding.
        self._most = max(map(len, groups), default=0) + 1
        choices, start = torch.full((len(groups), self._most), len(slots) + 1), 0
        for number, group in enumerate(groups):
            choices[number, : len(group) + 1] = torch.tensor(
                [*range(start, start + len(group)), len(slots) + (not holds_numbers[number])]
            )
            start += len(group)
        spans = [slot.high - slot.low + 1 if slot.value == slot.low < slot.high else 0 for slot in slots]
        for name, buffer in {
            "slot_columns": torch.tensor([slot.column for slot in slots], dtype=torch.long),
            "lows": torch.tensor([slot.low for slot in slots], dtype=torch.float64),
            "highs": torch.tensor([slot.high for slot in slots], dtype=torch.float64),
            "slot_groups": slot_groups,
            "holds_numbers": torch.tensor(holds_numbers, dtype=torch.float32),
            "columns": torch.tensor([group[0].column for group in groups], dtype=torch.long),
            "choices": choices,
            "values": torch.tensor([slot.value for slot in slots] + [0, 0], dtype=torch.float64),
            "spans": torch.tensor([*spans, 0, 0], dtype=torch.float32),
        }.items():
            self.register_buffer(name, buffer)
        self.by_group = SumByOwner(slot_groups, len(groups))

    def one_hot(self, filled: Tensor) -> Tensor:
        """From rows whose NaN is `GAP`."""
        cells = filled.index_select(1, self.slot_columns)
        return ((cells >= self.lows) & (cells <= self.highs)).float()

    def bounded(self, logits: Tensor) -> Tensor:
        # Bounded logits need no maximum taken, so one sum normalises every group.
        return (logits / _LARGEST_LOGIT).tanh() * _LARGEST_LOGIT

    def nll(self, logits: Tensor, hot: Tensor) -> Tensor:
        """For each group."""
        logits = self.bounded(logits)
        return (self.by_group(logits.exp()) + self.holds_numbers).log() - self.by_group(logits * hot)

    def choose(self, logits: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each group's value, and whether that is "a number". `noise` is normal: a draw for each slot,
        then two for each group. Without it, or where it is all 0, the likeliest state wins."""
        logits = self.bounded(logits)
        options = torch.cat([logits, logits[:, :1] * 0, logits[:, :1] * 0 - 1e4], 1).index_select(
            1, self.choices.flatten()
        )
        options, within = options.reshape(-1, self.groups, self._most), None
        if noise is not None:
            uniform = ((1 + torch.erf(noise * math.sqrt(0.5))) / 2).clamp(1e-7, 1 - 1e-7)
            # Gumbel noise turns the largest logit into a draw from the softmax.
            own = torch.where(self.choices < self.width, self.choices, self.width + torch.arange(self.groups)[:, None])
            options = options - (-uniform.index_select(1, own.flatten()).log()).log().reshape(
                -1, self.groups, self._most
            )
            within = (noise[:, -self.groups :] != 0) * uniform[:, -self.groups :]
        slot = self.choices.flatten()[options.argmax(2) + torch.arange(self.groups) * self._most]
        value = (
            self.values[slot] if within is None else self.values[slot] + (within * self.spans[slot]).floor().double()
        )
        return value, slot == self.width
