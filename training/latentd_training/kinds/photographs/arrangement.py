"""Whether what belongs at each place is there. A missing or misplaced piece leaves only patches that look ordinary."""

from __future__ import annotations

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_MARGIN, _GAIN = 4.0, 4.0  # in deviations; only what is lacking by more counts
_FEW_IMAGES = 5  # with so many, the deviations are so unsure that the margin doubles
_LEAST_SHARE = 0.2  # of a place's usual match, since a piece that is there never lacks much of it
_POOLED = 0.6  # the share of a place's variance that is all places' mean
_UPPER, _UPPER_DEVIATIONS = 0.9, 1.28  # a rarer variant doesn't widen the spread, so it is noticed


class Arrangement(nn.Module):
    usual: Tensor
    margins: Tensor

    def __init__(self, good: Tensor, grid: tuple[int, int]) -> None:
        """`good` is [images, patches, values]."""
        super().__init__()
        self._grid, self.templates, count = grid, good.mean(0), len(good)
        # No new image will have had a part in the templates.
        matches = self._matches(good, (good.sum(0) - good) / max(1, count - 1))
        low, self.usual = matches.quantile(torch.tensor([1 - _UPPER, 0.5]), dim=0)
        variances = ((self.usual - low) / _UPPER_DEVIATIONS).square()
        spread = variances.lerp(variances.mean(), _POOLED).sqrt().clamp(min=1e-3)
        self.margins = torch.maximum(_MARGIN * (1 + _FEW_IMAGES / count) * spread, _LEAST_SHARE * self.usual)

    def allow(self, images: Tensor) -> None:
        """Widens the margins until these images get no heat."""
        self.margins = torch.maximum(self.margins, self._lacking(images).amax(0))

    def forward(self, images: Tensor) -> Tensor:
        """[images, patches]: heat, which is 0 all over a part that has no fixed arrangement."""
        return _GAIN * (self._lacking(images) / self.margins).clamp(min=1).log()

    def _lacking(self, images: Tensor) -> Tensor:
        lacking = self.usual - self._matches(images, self.templates)
        return lacking - lacking.mean(1, True).relu()  # another lot or light matches less everywhere

    def _matches(self, images: Tensor, templates: Tensor) -> Tensor:
        """How much of each place's template shows there or one patch away, since parts never lie quite alike."""
        height, width = self._grid
        images = images.reshape(-1, height, width, int(images.shape[2]))
        templates = F.pad(templates.unflatten(-2, self._grid), (0, 0, 1, 1, 1, 1))
        best = []
        for down, right in itertools.product(range(3), repeat=2):
            products = (images * templates[..., down : down + height, right : right + width, :]).mean(3)
            best.append(F.pad(products, (right, 2 - right, down, 2 - down), value=-1e9))
        return torch.stack(best).amax(0)[:, 1:-1, 1:-1].flatten(1)
