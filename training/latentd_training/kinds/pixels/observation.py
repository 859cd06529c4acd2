"""Images as their pixels."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_training.likelihoods import Bernoulli, SharedGaussian
from latentd_training.networks.base import Network
from latentd_training.observation import Observation, TrainingBatch

_DIRECTIONS = 8
_FARTHEST = 1e6  # in ranges of the training pixels; keeps every square finite


class Edges(nn.Module):
    """How much edge of each direction lies in each cell, at unit contrast. Predicting this beside the
    pixels teaches the VAE shape, which matters more to what is normal than exact brightness does."""

    filters: Tensor
    sharpening: Tensor

    def __init__(self, cell: int, height: int, width: int) -> None:
        super().__init__()
        sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 4
        angles = torch.arange(_DIRECTIONS).view(-1, 1, 1, 1) * (2 * math.pi / _DIRECTIONS)
        self.register_buffer("filters", angles.cos() * sobel + angles.sin() * sobel.T)
        self.register_buffer("sharpening", (torch.eye(_DIRECTIONS) - 1 / _DIRECTIONS)[:, :, None, None])
        self.cell = cell
        self._padding = (1, 1 + -width % cell, 1, 1 + -height % cell)

    def forward(self, images: Tensor) -> Tensor:
        grey = F.pad(images.mean(1, keepdim=True).relu().sqrt(), self._padding, mode="replicate")
        slopes = F.conv2d(grey, self.filters).relu()
        # Less their mean, which sharpens the direction. As a convolution it is much quicker.
        slopes = F.conv2d(slopes, self.sharpening).relu()
        cells = F.avg_pool2d(slopes, self.cell) + 1e-4
        return (cells / cells.flatten(1).mean(1).reshape(-1, 1, 1, 1)).sqrt()


class Pixels(Observation):
    draws_pictures = True

    def __init__(self, schema: ImageSchema, rows: Tensor, bernoulli: bool) -> None:
        super().__init__()
        self.shape = (schema.channels, schema.height, schema.width)
        self.likelihood = Bernoulli() if bernoulli else SharedGaussian(bounded=True)
        self._eight_bit = schema.dtype == "uint8"
        low, high = (0.0, 255.0) if self._eight_bit else (float(rows.min()), float(rows.max()))
        low, high = (0.0, 1.0) if low >= 0 and high <= 1 else (low, high)
        self._low, self._range = low, (high - low) or 1.0
        self._mean = float(self.features(rows[:: max(1, len(rows) // 256)]).mean())
        self.edges: Edges | None = None

    def start_at_mean(self, network: Network) -> None:
        last = [layer for layer in network.output.modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]
        assert last.bias is not None
        nn.init.constant_(last.bias, float(torch.tensor(self._mean).logit(1e-3)))

    def attach(self, network: Network) -> None:
        _, height, width = self.shape
        self.edges = Edges(network.cell, height, width)
        self.edge_head = network.grid_head(
            _DIRECTIONS, math.ceil(height / network.cell), math.ceil(width / network.cell)
        )
        self.edge_likelihood = SharedGaussian(bounded=False)

    def features(self, rows: Tensor) -> Tensor:
        images = rows.reshape(-1, *self.shape) if self.shape[0] == 1 else rows.permute(0, 3, 1, 2)
        if self._eight_bit:
            return images.float() * (1 / 255)
        return ((images - self._low) / self._range).clamp(-_FARTHEST, _FARTHEST)

    def stored(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return rows, torch.arange(len(rows))  # as floats they would take four times the memory

    def training_batch(self, stored: Tensor) -> TrainingBatch:
        images = self.features(stored)
        if isinstance(self.likelihood, Bernoulli):  # binarised anew each time
            images = (torch.rand_like(images) < images).float()
        return TrainingBatch(images, images)

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        return self.likelihood.nll(output, target).sum((1, 2, 3))

    def head_loss(self, hidden: Tensor, trunk: Tensor, batch: TrainingBatch) -> Tensor | None:
        if self.edges is None:
            return None
        return self.edge_likelihood.nll(self.predicted_edges(trunk), self.edges(batch.target)).sum() / len(trunk)

    def predicted_edges(self, trunk: Tensor) -> Tensor:
        edges: Tensor = self.edge_head(trunk).float() + 0.7  # about their mean, to start from
        return edges

    def rows(self, output: Tensor, noise: Tensor | None = None) -> Tensor:
        images = self.likelihood.mean(output) * self._range
        images = (images + 0.5).to(torch.uint8) if self._eight_bit else images + self._low
        return images.reshape(-1, *self.shape[1:]) if self.shape[0] == 1 else images.permute(0, 2, 3, 1)

    def squared_errors(self, rows: Tensor, features: Tensor, output: Tensor) -> Tensor:
        residual = self.likelihood.mean(output) - features
        if self.shape[0] == 1:
            residual = residual.reshape(-1, *self.shape[1:])
            return residual * residual
        return (residual * residual).mean(1)
