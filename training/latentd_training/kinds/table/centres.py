"""Small clusters of a table's rows, whose means stand in for the rows themselves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

ROWS_PER_CENTRE = 3
_MOST_CENTRES = 1024
_MOST_CENTRE_VALUES = 200 * _MOST_CENTRES  # bounds the cost of scoring a wide row
_LLOYD_STEPS = 2


def nearest(rows: Tensor, among: Tensor, count: int) -> Tensor:
    """[rows, count] indexes into `among`."""
    lengths = among.square().sum(1)
    distances = (torch.addmm(lengths, part, among.T, alpha=-2) for part in rows.split(256))
    if count == 1:  # NumPy's argmin is much faster than torch's
        return torch.cat([torch.from_numpy(part.numpy().argmin(1))[:, None] for part in distances])
    return torch.cat([part.topk(min(count, len(among)), largest=False).indices for part in distances])


def first_of_each(rows: Tensor) -> Tensor:
    """The indexes of the distinct rows, in order."""
    as_bytes = (rows + 0.0).contiguous().numpy().view(np.dtype((np.void, rows.shape[1] * rows.element_size())))
    return torch.from_numpy(np.sort(np.unique(as_bytes, return_index=True)[1]))


class Clusters(NamedTuple):
    """Row `members[i]` belongs to cluster `owners[i]`. A row may belong to several."""

    owners: Tensor
    members: Tensor

    def means(self, rows: Tensor) -> Tensor:
        sizes = self.owners.bincount()
        return rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, self.owners, rows[self.members]) / sizes[:, None]


def cluster(rows: Tensor) -> Clusters:
    """k-means, with three rows or more in each cluster. `rows` are distinct, and in random order."""
    count = min(len(rows), _MOST_CENTRES, max(256, _MOST_CENTRE_VALUES // rows.shape[1]))
    centres, owners, sizes = rows[:count], torch.arange(count), torch.ones(count)
    for _ in range(_LLOYD_STEPS if len(rows) > count else 0):
        owners = nearest(rows, centres, 1)[:, 0]
        sizes = owners.bincount(minlength=count)
        sums = torch.zeros_like(centres).index_add_(0, owners, rows)
        centres = torch.where(sizes[:, None] > 0, sums / sizes.clamp(min=1)[:, None], centres)
    kept, small = (sizes[owners] >= ROWS_PER_CENTRE).nonzero()[:, 0], (sizes < ROWS_PER_CENTRE).nonzero()[:, 0]
    around = nearest(centres[small], rows, ROWS_PER_CENTRE)
    return Clusters(
        torch.cat([owners[kept], small.repeat_interleave(around.shape[1])]), torch.cat([kept, around.flatten()])
    )
