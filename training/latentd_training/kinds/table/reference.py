"""How far a row lies from the normal ones, by several measures. None of the points that it keeps is a row."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from latentd_training.kinds.table.centres import Clusters, cluster, first_of_each
from latentd_training.kinds.table.metrics import LocalWhitening, Ranks, range_scales, standard_scales
from latentd_training.kinds.table.states import States
from latentd_training.kinds.table.sums import SumByOwner
from latentd_training.scores import in_batches

_GROUPS = 4
_BLOCK = 32
_TIE_BREAK = 1e-4
_RADIUS_WEIGHT = 0.5  # at 1, a distance to a centre is the mean distance to its rows


class _Centres:
    """The clusters under one metric."""

    def __init__(self, rows: Tensor, clusters: Clusters, count: int) -> None:
        centres = clusters.means(rows)
        offsets = (rows[clusters.members] - centres[clusters.owners]).square().sum(1)
        self.radii = (_RADIUS_WEIGHT * clusters.owners.bincount(offsets) / clusters.owners.bincount())[:count]
        self.points = centres[:count]

    def gaps(self, rows: Tensor, near: Tensor) -> Tensor:
        return rows.unsqueeze(1) - self.points[near]

    def shortest(self, squared_gaps: Tensor, near: Tensor) -> Tensor:
        return (squared_gaps.sum(2) + self.radii[near]).amin(1, keepdim=True).sqrt()


class _Search:
    """Finds the nearest centre in each of some equal groups. Its product loses digits, so it only chooses."""

    def __init__(self, centres: _Centres, groups: int) -> None:
        lengths = centres.points.square().sum(1) + centres.radii
        # Among categories many centres are equally near, and rounding must not be what picks one.
        lengths = lengths + _TIE_BREAK * lengths.median() * torch.rand_like(lengths)
        size = len(lengths) // groups
        self._shape = (groups, -(-size // _BLOCK), min(size, _BLOCK))
        padded = torch.arange(self._shape[1] * self._shape[2]).clamp(max=size - 1)
        self._centres = (torch.arange(groups)[:, None] * size + padded).flatten()
        self._keys = torch.cat([-2 * centres.points.T, lengths[None]])[:, self._centres]
        self._first_blocks, self._in_block = torch.arange(groups) * self._shape[1], torch.arange(self._shape[2])

    def __call__(self, rows: Tensor) -> Tensor:
        # The 1 picks up the keys' squared lengths. A bias would be copied for every row.
        nearness = F.pad(rows, (0, 1), value=1.0) @ self._keys
        # ONNX Runtime finds a minimum many times faster than its place, so the best block is found first.
        groups, _, block = self._shape
        starts = (nearness.reshape(-1, *self._shape).amin(3).argmin(2) + self._first_blocks) * block
        best = nearness.gather(1, (starts.unsqueeze(2) + self._in_block).flatten(1))
        return self._centres[starts + best.reshape(-1, groups, block).argmin(2)]


class Reference:
    """Takes points: a row's numbers, in spreads from their centres, and then its states."""

    def __init__(self, points: Tensor, states: States) -> None:
        """`points` are in random order."""
        self._numbers = numbers = points.shape[1] - states.width
        self.scales = standard_scales(points, states)
        self._ranks = Ranks(points[:, :numbers]) if numbers else None
        self._middle = points[:2000].mean(0).index_fill(0, torch.arange(numbers), 0.0)
        points = points[first_of_each(points)]
        standard = points * self.scales
        by_range, self._whitening = range_scales(standard), LocalWhitening(standard)
        clusters = cluster(standard)
        count, width = int(clusters.owners.max()) + 1, points.shape[1]
        ranked = in_batches(self.ranked, points)
        groups = max(1, min(_GROUPS, count // 8))
        self._standard, self._ranged, self._ranked, self._whitened = (
            _Centres(view, clusters, count - count % groups)
            for view in (standard, standard * by_range, ranked, self._whitening(standard))
        )
        self._near, self._nearest_whitened = _Search(self._standard, groups), _Search(self._whitened, 1)
        self._range_weights = by_range.square()
        self._by_feature = SumByOwner(torch.arange(width).repeat(groups), width)

    def ranked(self, points: Tensor) -> Tensor:
        standard = points * self.scales
        if self._ranks is None:
            return standard
        if self._numbers == len(self.scales):
            return self._ranks(points)
        return torch.cat([self._ranks(points[:, : self._numbers]), standard[:, self._numbers :]], 1)

    def distances(self, points: Tensor) -> Tensor:
        """To the nearest centre, with the columns standardised, whitened, scaled by range and ranked; in city
        blocks, to a few near centres and to their mean; and to the middle of all rows."""
        standard = points * self.scales
        whitened = self._whitening(standard)
        # The nearest of each random group stands in for the few nearest, which would need a slow sort.
        near, nearest = self._near(standard), self._nearest_whitened(whitened)
        # A search is most of the cost, so the metrics that are much like the standard one share its choice.
        gaps, rank_gaps = self._standard.gaps(standard, near), self._ranked.gaps(self.ranked(points), near)
        whitened_gaps = self._whitened.gaps(whitened, nearest)
        distances = [
            self._standard.shortest(gaps * gaps, near),
            self._whitened.shortest(whitened_gaps * whitened_gaps, nearest),
            self._ranged.shortest(gaps * gaps * self._range_weights, near),
            self._ranked.shortest(rank_gaps * rank_gaps, near),
            gaps.flatten(1).abs().sum(1, keepdim=True),
            self._by_feature(gaps.flatten(1)).abs() @ (1 / self.scales[:, None]),
            (points - self._middle).abs().sum(1, keepdim=True),
        ]
        return torch.cat(distances, 1)
