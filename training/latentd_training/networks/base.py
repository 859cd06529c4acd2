"""What the VAE needs of a network."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn


class Network(nn.Module):
    encoder: nn.Module  # features to a vector of `width`, before its activation
    activation: nn.Module
    width: int
    trunk: nn.Module  # a code to the decoder's last shared layer
    output: nn.Module  # that layer to the shape of the features
    cell = 4  # for images: the side, in pixels, of a cell of `grid_head`

    def grid_head(self, channels: int, rows: int, columns: int) -> nn.Module:
        """A second output of the trunk, with `channels` values for each cell of an image."""
        raise NotImplementedError


class Reshape(nn.Module):
    """Unlike nn.Unflatten, it exports as one node with a constant shape."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self._shape = tuple(shape)

    def forward(self, flat: Tensor) -> Tensor:
        return flat.reshape(-1, *self._shape)
