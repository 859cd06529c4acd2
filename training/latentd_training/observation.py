"""How raw rows become features, and how likely the decoder finds them."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from latentd_runtime.manifest import Layer
from latentd_training.networks.base import Network


class TrainingBatch(NamedTuple):
    """One batch, as training presents it."""

    shown: Tensor  # to the encoder
    target: Tensor  # for the decoder
    marks: Tensor | None = None  # what was corrupted in `shown`


class Observation(nn.Module):
    shape: tuple[int, ...]  # of one example's features
    noise_size = 0  # how many normal draws a sampled row takes
    draws_rows = True
    examples_per_row = 1
    draws_pictures = False  # so that training can show how its reconstructions improve

    def attach(self, network: Network) -> None:
        """Add the heads that the default score needs. Only that score pays for them."""

    def features(self, rows: Tensor) -> Tensor:
        """From the tensor that the graphs take."""
        raise NotImplementedError

    def stored(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The examples to keep in memory for training, and the row that each comes from."""
        return self.features(rows), torch.arange(len(rows))

    def training_batch(self, stored: Tensor) -> TrainingBatch:
        return TrainingBatch(stored, stored)

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        """For each example, in nats."""
        raise NotImplementedError

    def head_loss(self, hidden: Tensor, trunk: Tensor, batch: TrainingBatch) -> Tensor | None:
        """The attached heads' mean loss, from the encoder's last layer and the decoder's trunk."""
        return None

    def fit_noise(self, features: Tensor, output: Tensor) -> None:
        """Learn how much noise a sample gets, where `noise_size` is above 0."""

    def frozen_layers(self) -> list[Layer]:
        return []

    def rows(self, output: Tensor, noise: Tensor | None = None) -> Tensor:
        """From the decoder's output, in the form that the graphs take."""
        raise NotImplementedError

    def squared_errors(self, rows: Tensor, features: Tensor, output: Tensor) -> Tensor:
        """[N, columns] or [N, H, W]. Their mean is the reconstruction error."""
        raise NotImplementedError
