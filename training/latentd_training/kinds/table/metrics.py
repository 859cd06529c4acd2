"""Ways to weigh a table's columns against each other. No single one suits every table."""

from __future__ import annotations

import torch
from torch import Tensor

from latentd_training.kinds.table.centres import nearest
from latentd_training.kinds.table.states import States
from latentd_training.kinds.table.sums import SumByOwner

_LEAST_STATE_VARIANCE = 0.08
_WILD = 100.0  # spreads; a value further out must not mute its column
_DEVIATIONS_IN_A_RANGE = 4.0
_MOST_DIRECTIONS = 100
_MOST_GAP_VALUES = 2**22
_NEIGHBOURS = 5
_RANK_LEVELS = torch.linspace(-2.7, 2.7, 8)
_STEEPEST_RANK = 5.0


def standard_scales(points: Tensor, states: States) -> Tensor:
    """What gives each column a deviation of 1. A column's states share theirs, or rare categories would take up
    all the false alarms."""
    variances, numbers = points.clamp(-_WILD, _WILD).var(0, correction=0), points.shape[1] - states.width
    of_states = states.by_group(variances[None, numbers:])[0, states.slot_groups].clamp(min=_LEAST_STATE_VARIANCE)
    return torch.cat([_inverse(variances[:numbers].sqrt()), of_states.rsqrt()])


def range_scales(standard: Tensor) -> Tensor:
    """What gives each feature the same range."""
    return _inverse((standard.amax(0) - standard.amin(0)) / _DEVIATIONS_IN_A_RANGE).clamp(max=_DEVIATIONS_IN_A_RANGE)


def _inverse(sizes: Tensor) -> Tensor:
    return torch.where(sizes > 1e-6, 1 / sizes, 1.0)


class LocalWhitening:
    """Shrinks the directions in which neighbouring rows differ, so a step counts for more where they don't."""

    def __init__(self, rows: Tensor) -> None:
        """`rows` are in random order."""
        width = rows.shape[1]
        among = measured = rows[:1500]
        count = max(50, min(750, _MOST_GAP_VALUES // (_NEIGHBOURS * width)))
        for _ in range(2):  # the second time, with neighbours that the first metric found
            others = nearest(measured[:count], measured, _NEIGHBOURS + 1)[:, 1:]
            gaps = torch.cat([(among[:count, None] - among[others]).flatten(0, 1), rows.new_zeros(1, width)])
            _, sizes, self._directions = torch.svd_lowrank(gaps, min(*gaps.shape, _MOST_DIRECTIONS), niter=1)
            variances = sizes.square() * width / gaps.square().sum().clamp(min=1e-12)
            # With many columns the small directions are mostly noise, so they are stretched less.
            noise = width / 100
            self._stretch = (1 + noise) ** 0.5 * noise**-0.5
            self._removed = (self._directions * ((variances / noise + 1).rsqrt() - 1)).T * self._stretch
            measured = self(among)

    def __call__(self, rows: Tensor) -> Tensor:
        whitened: Tensor = rows * self._stretch + rows @ self._directions @ self._removed
        return whitened


class Ranks:
    """Bends each number's axis so that its values lie about as a normal distribution's do."""

    def __init__(self, numbers: Tensor) -> None:
        ordered = numbers[:4000].T.contiguous().sort(1).values
        count = ordered.shape[1]
        knots = ordered[:, (torch.special.ndtr(_RANK_LEVELS) * count).long()]
        # Equal values share the middle of their ranks.
        ranks = torch.searchsorted(ordered, knots) + torch.searchsorted(ordered, knots, right=True)
        levels = torch.special.ndtri(ranks / (2 * count))
        reach = 3 * ordered.std(1, correction=0, keepdim=True).clamp(min=1)
        knots = torch.cat([knots[:, :1] - reach, knots, knots[:, -1:] + reach], 1)
        widths = knots.diff()
        rises = torch.nn.functional.pad(levels.diff(), (1, 1), value=2.0).minimum(_STEEPEST_RANK * widths)
        # Each stretch between two knots is a ramp from 0 to 1, and all of them lie side by side.
        self._ramps, columns = widths.shape[1], len(widths)
        self._starts, self._rises = knots[:, :-1].T.flatten(), rises.T.flatten()
        self._steepness = 1 / widths.clamp(min=1e-9).T.flatten()
        self._by_column = SumByOwner(torch.arange(columns).repeat(self._ramps), columns)

    def __call__(self, numbers: Tensor) -> Tensor:
        climbed = ((torch.cat([numbers] * self._ramps, 1) - self._starts) * self._steepness).clamp(0, 1)
        return self._by_column(climbed * self._rises)
