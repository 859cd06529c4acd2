"""Convolutions, for images of any size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from latentd_training.networks.base import Network, Reshape

_LARGEST_GRID = 8


def default_channels(height: int, width: int) -> list[int]:
    levels = max(1, math.ceil(math.log2(max(height, width) / _LARGEST_GRID)))
    return [16 * min(2**level, 4) for level in range(levels)]


class Conv(Network):
    """Each of `channels` is a level that halves the image's sides."""

    def __init__(self, shape: Sequence[int], channels: Sequence[int], code: int) -> None:
        super().__init__()
        colours, height, width = shape
        self.cell = 2 ** len(channels)
        self.width = max(256, 8 * channels[-1])
        self.activation = nn.SiLU()
        grid = (channels[-1], math.ceil(height / self.cell), math.ceil(width / self.cell))
        padding = (0, -width % self.cell, 0, -height % self.cell)
        down = [layer for pair in pairwise([colours, *channels]) for layer in (nn.Conv2d(*pair, 4, 2, 1), nn.SiLU())]
        up = [layer for pair in pairwise(channels[::-1]) for layer in (nn.ConvTranspose2d(*pair, 4, 2, 1), nn.SiLU())]
        self.encoder = nn.Sequential(
            *([nn.ReplicationPad2d(padding)] if any(padding) else []),
            *down,
            nn.Flatten(),
            nn.Linear(math.prod(grid), self.width),
        )
        self.trunk = nn.Sequential(
            nn.Linear(code, self.width), nn.SiLU(), nn.Linear(self.width, math.prod(grid)), nn.SiLU(), Reshape(grid)
        )
        # The last level is a shuffle, because a transposed convolution to few channels is slow.
        self.output = nn.Sequential(
            *up,
            nn.Conv2d(channels[0], 4 * colours, 3, 1, 1),
            nn.PixelShuffle(2),
            *([Crop(height, width)] if any(padding) else []),
        )
        self._grid_channels = channels[-1]

    def grid_head(self, channels: int, rows: int, columns: int) -> nn.Module:
        return nn.Conv2d(self._grid_channels, channels, 1)


class Crop(nn.Module):
    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self._height, self._width = height, width

    def forward(self, images: Tensor) -> Tensor:
        return images[:, :, : self._height, : self._width]
