"""Regions in which scores are lowered, because a reviewer rejected an alarm there."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_PARDONS = 2048
_SHARE_OF_GAP = 0.3  # a row far from all normal ones is pardoned more widely
_BLUR = 0.5  # of a region's radius
_FULL, _NONE = 0.8**2, 1.6**2  # squared, in radii


class Pardons:
    """A region's middle is drawn at random, well away from its row, so the model does not hold the row."""

    def __init__(self, places: Tensor, excess: Tensor, gaps: Tensor, usual_gap: float, anomalies: Tensor) -> None:
        """`places` are the rejected rows, standardised; `gaps`, how far each lies from the normal rows."""
        worst = excess.argsort(descending=True, stable=True)[: min(MOST_PARDONS, int((excess > 0).sum()))]
        places, radii = places[worst], (_SHARE_OF_GAP * gaps[worst]).clamp(min=usual_gap)
        if len(anomalies):
            radii = radii.minimum(torch.cdist(places, anomalies).amin(1).clamp(min=usual_gap) / 2)
        # Smaller ones would drown in the rounding of the product below.
        radii = radii.maximum(0.02 * places.norm(dim=1)).clamp(min=0.01)
        middles = places + _BLUR * radii[:, None] * F.normalize(torch.randn_like(places))
        self._middles, self._lengths = -2 * middles.T.contiguous(), middles.square().sum(1)
        self._narrowness, self._amounts = 1 / (radii.square() * (_NONE - _FULL)), excess[worst]

    def __call__(self, places: Tensor) -> Tensor:
        """How much to take off each row's score. No more than its rejected row had, so a worse row still alarms."""
        squared = places @ self._middles + self._lengths + (places * places).sum(1, keepdim=True)
        return ((_NONE / (_NONE - _FULL) - squared * self._narrowness).clamp(0, 1) * self._amounts).amax(1)
