"""Frames that show nothing: blank, white, black or badly blurred. They are so easy to reconstruct that no other part
of a score minds them."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# A frame is void below these shares of the lowest values that `detail` gives for good images.
_MARGINS = (1 / 3, 1 / 2, 0.6)
_IGNORED_SHARE = 0.005  # of the good images, in case a few void ones are among them
_COARSE = 4  # pixels


def detail(images: Tensor) -> Tensor:
    """For [N, C, H, W]: each one's contrast, that over its brightness, and its sharpness."""
    cell = max(1, min(_COARSE, min(int(side) for side in images.shape[2:]) // 4))
    coarse = _ripple(F.avg_pool2d(images, cell))
    brightness = images.abs().flatten(1).mean(1) + 1e-6
    return torch.stack([coarse, coarse / brightness, _ripple(images) / (coarse + 1e-6)], 1)


def _ripple(images: Tensor) -> Tensor:
    """The mean second difference, which an even slope of light does not have."""
    down = images[:, :, 2:] + images[:, :, :-2] - 2 * images[:, :, 1:-1]
    across = images[:, :, :, 2:] + images[:, :, :, :-2] - 2 * images[:, :, :, 1:-1]
    return down.abs().flatten(1).mean(1) + across.abs().flatten(1).mean(1)


class VoidFrames(nn.Module):
    def __init__(self, good: Tensor, ignored_share: float = _IGNORED_SHARE) -> None:
        """`good` holds the `detail` of good images."""
        super().__init__()
        self.floors = good.sort(0).values[int(ignored_share * len(good))] * torch.tensor(_MARGINS)

    def forward(self, details: Tensor) -> Tensor:
        """0 for a frame that shows something, and up to 1 for one that doesn't."""
        return ((self.floors - details).relu() / (self.floors + 1e-12)).amax(1)
