"""Fully connected layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from latentd_training.networks.base import Network, Reshape


def _layers(widths: Sequence[int], activation: type[nn.Module]) -> list[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]


class Mlp(Network):
    """The decoder mirrors the encoder."""

    def __init__(self, shape: Sequence[int], hidden: Sequence[int], code: int, activation: type[nn.Module]) -> None:
        super().__init__()
        size, flat = math.prod(shape), len(shape) == 1
        self.encoder = nn.Sequential(*([] if flat else [nn.Flatten()]), *_layers([size, *hidden], activation)[:-1])
        self.activation = activation()
        self.width = hidden[-1]
        self.trunk = nn.Sequential(*_layers([code, *reversed(hidden)], activation))
        self.output = nn.Sequential(nn.Linear(hidden[0], size), *([] if flat else [Reshape(shape)]))
        self._trunk_width = hidden[0]

    def grid_head(self, channels: int, rows: int, columns: int) -> nn.Module:
        return nn.Sequential(
            nn.Linear(self._trunk_width, channels * rows * columns), Reshape((channels, rows, columns))
        )
