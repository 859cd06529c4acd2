"""How new a patch is: its whitened distance from the nearest of the usual patches."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_RIDGE = 0.03
_ROUGH_CENTRES, _CENTRES = 64, 512
_SEEDING_ROUNDS = 8
_PATCHES_PER_CENTRE = 40
_MOST_FOCUS = 100.0


class Centres(nn.Module):
    def __init__(self, patches: Tensor, count: int) -> None:
        """`patches` are in random order."""
        super().__init__()
        self.centres = patches[: -(-count // 2)].clone()
        # A random choice can miss a whole kind of patch, so the other half go where the first leaves gaps.
        some = patches[:4000]
        for _ in range(_SEEDING_ROUNDS):
            if more := min(-(-count // (2 * _SEEDING_ROUNDS)), count - len(self.centres)):
                gaps = (some - self.centres[_nearest(some, self.centres)]).square().sum(1)
                self.centres = torch.cat([self.centres, some[torch.multinomial(gaps + 1e-9, more)]])
        for _ in range(2):
            nearest = _nearest(patches, self.centres)
            sums = torch.zeros_like(self.centres).index_add_(0, nearest, patches)
            self.centres = sums / nearest.bincount(minlength=count).clamp(min=1)[:, None]
        residuals = patches - self.centres[_nearest(patches, self.centres)]
        variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
        self.whitening = axes / (variances.relu() + _RIDGE * variances.mean() + 1e-6).sqrt()

    def forward(self, patches: Tensor, centres: Tensor | None = None) -> Tensor:
        """From its own centres, or from these."""
        centres = self.centres if centres is None else centres
        whitened: Tensor = (patches - centres[_nearest(patches, centres)]) @ self.whitening
        return (whitened * whitened).mean(1) + 1e-3


def _nearest(patches: Tensor, centres: Tensor) -> Tensor:
    return (patches @ centres.T - 0.5 * (centres * centres).sum(1)).argmax(1)


def rough_centres(patches: Tensor) -> Centres:
    """Too few to learn what only a few images show."""
    return Centres(patches[:8000], min(_ROUGH_CENTRES, max(1, len(patches) // _PATCHES_PER_CENTRE)))


def fit_centres(patches: Tensor) -> Centres:
    """Most patches are plain surface. A rough fit finds the rare normal ones, such as edges, to study them."""
    most = max(1, len(patches) // _PATCHES_PER_CENTRE)
    errors = rough_centres(patches)(patches)
    # Capped, so that a defect among the training images is not studied until it looks normal.
    focus = (errors / errors.mean()).pow(3).clamp(max=_MOST_FOCUS)
    return Centres(patches[torch.multinomial(focus, min(15_000, 4 * len(patches)), True)], min(_CENTRES, most))
