"""Reading a number that was written with fewer digits as the value that it stands for."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from latentd.rows import Array
from latentd_runtime.kinds.table.schema import NumberColumn
from latentd_runtime.kinds.table.spellings import short_spellings
from latentd_training.kinds.table.sums import SumByOwner


def spellings_of(column: NumberColumn, values: Array, spread: float) -> dict[float, float]:
    ordinary = values[(values >= column.low) & (values <= column.high)]
    # A special value is matched exactly, so any rounding of it is noticeable.
    of_specials = [short_spellings(np.array([special]), 1e-7 * abs(special)) for special in column.specials]
    found = {short: usual for spellings in of_specials for short, usual in spellings.items()}
    found = {short: usual for short, usual in found.items() if not column.low <= short <= column.high}
    found.update(short_spellings(ordinary, min(spread, column.deviation)))
    return {short: usual for short, usual in found.items() if short not in column.specials}


class Unrounding(nn.Module):
    columns: Tensor
    shorts: Tensor
    usuals: Tensor
    numbering: Tensor

    def __init__(self, spellings: dict[int, dict[float, float]], width: int) -> None:
        """`spellings` are by column."""
        super().__init__()
        entries = [(index, *pair) for index, pairs in spellings.items() for pair in pairs.items()]
        columns, shorts, usuals = torch.tensor(entries, dtype=torch.float64).reshape(-1, 3).T
        self.register_buffer("columns", columns.long())
        self.register_buffer("shorts", shorts.clone())
        self.register_buffer("usuals", torch.cat([usuals.new_zeros(1), usuals]))
        self.register_buffer("numbering", torch.arange(1.0, len(entries) + 1))
        self.by_column = SumByOwner(self.columns, width)
        self._is_needed = bool(entries)

    def forward(self, rows: Tensor) -> Tensor:
        if not self._is_needed:
            return rows
        entry = self.by_column((rows.index_select(1, self.columns) == self.shorts).float() * self.numbering)
        return torch.where(entry > 0, self.usuals[entry.long()], rows)
