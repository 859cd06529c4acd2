"""Reference points for a table, and the metric to measure from them. No point is a training row."""

from __future__ import annotations

import torch
from torch import Tensor

ROWS_PER_CENTRE = 3
_MOST_CENTRES = 1024
_MOST_CENTRE_VALUES = 100 * _MOST_CENTRES  # bounds the cost of scoring a wide row
_MOST_CLUSTERED_ROWS = 50_000
_LLOYD_STEPS = 2


def _nearest(rows: Tensor, among: Tensor, count: int) -> Tensor:
    """[rows, count] indexes into `among`."""
    lengths = among.square().sum(1)
    distances = (torch.addmm(lengths, part, among.T, alpha=-2) for part in rows.split(256))
    if count == 1:  # NumPy's argmin is much faster than torch's
        return torch.cat([torch.from_numpy(part.numpy().argmin(1))[:, None] for part in distances])
    return torch.cat([part.topk(min(count, len(among)), largest=False).indices for part in distances])


def local_whitening(rows: Tensor) -> Tensor:
    """Whitens the differences between neighbours, so a step counts for more where normal rows don't vary.
    `rows` are in random order."""
    among = rows[:2000].double()
    measured = among
    for _ in range(2):  # the second time, with neighbours that the first metric found
        gaps = (among[:1000, None] - among[_nearest(measured[:1000], measured, 6)[:, 1:]]).flatten(0, 1)
        values, vectors = torch.linalg.eigh(gaps.T @ gaps / len(gaps))
        # With many columns the small directions are mostly noise, so they are stretched less.
        whitening: Tensor = vectors * (values.relu() / values.mean().clamp(min=1e-12) + rows.shape[1] / 100).rsqrt()
        measured = among @ whitening
    return whitening.float()


def make_centres(rows: Tensor) -> Tensor:
    """k-means. Each centre is the mean of three or more different rows. `rows` are in random order."""
    rows = rows[:_MOST_CLUSTERED_ROWS].unique(dim=0)
    rows = rows[torch.randperm(len(rows))]
    count = min(len(rows), _MOST_CENTRES, max(256, _MOST_CENTRE_VALUES // rows.shape[1]))
    centres, sizes = rows[:count].clone(), torch.zeros(count)
    for _ in range(_LLOYD_STEPS if len(rows) > count else 0):
        owners = _nearest(rows, centres, 1)[:, 0]
        sizes = torch.bincount(owners, minlength=count)
        sums = torch.zeros_like(centres).index_add_(0, owners, rows)
        centres = torch.where(sizes[:, None] > 0, sums / sizes.clamp(min=1)[:, None], centres)
    if (small := sizes < ROWS_PER_CENTRE).any():
        centres[small] = rows[_nearest(centres[small], rows, ROWS_PER_CENTRE)].mean(1)
    return centres
