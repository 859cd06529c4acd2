"""Photographs as a backbone's patch features. Each patch is an example of its own."""

from __future__ import annotations

import torch
from torch import Tensor

from latentd.rows import Array
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_runtime.manifest import Layer
from latentd_runtime.progress import progress
from latentd_training.kinds.photographs.backbone import Backbone
from latentd_training.likelihoods import ColumnGaussian
from latentd_training.observation import Observation, TrainingBatch

_BATCH_PATCHES = 1024
_SCALING_IMAGES = 100
_NOISE = 0.1


class Patches(Observation):
    draws_rows = False
    centre: Tensor
    spread: Tensor

    def __init__(self, schema: ImageSchema, rows: Tensor, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self._image_shape = (schema.channels, schema.height, schema.width)
        self.grid = (schema.height // backbone.stride, schema.width // backbone.stride)
        self.examples_per_row = self.grid[0] * self.grid[1]
        self._brightness = max(1.0, float(rows[:: max(1, len(rows) // 64)].float().mean())) / 255
        self.shape = (self._unscaled(self.levelled(rows[:1])).shape[1],)
        self.likelihood = ColumnGaussian(self.shape[0])
        self.register_buffer("centre", torch.zeros(self.shape))
        self.register_buffer("spread", torch.ones(self.shape))
        self._has_scale = False

    def images(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, *self._image_shape) if self._image_shape[0] == 1 else rows.permute(0, 3, 1, 2)).float()

    def levelled(self, rows: Tensor) -> Tensor:
        """Scaled to a mean of 1. Exposure varies from shot to shot, and is no defect."""
        images = self.images(rows)
        return images / images.flatten(1).mean(1).clamp(min=1).reshape(-1, 1, 1, 1)

    def _unscaled(self, images: Tensor) -> Tensor:
        features: Tensor = self.backbone(images * self._brightness)
        return features.reshape(-1, int(features.shape[2]))

    def features(self, rows: Tensor) -> Tensor:
        return (self._unscaled(self.levelled(rows)) - self.centre) / self.spread

    @torch.no_grad()
    def describe(self, images: Tensor) -> Tensor:
        """From levelled images to [images, patches, values], on the CPU."""
        batches = images.split(max(1, _BATCH_PATCHES // self.examples_per_row))
        features = torch.cat([self._unscaled(some.to(self.centre.device)) for some in batches])
        return ((features - self.centre) / self.spread).reshape(len(images), self.examples_per_row, -1).cpu()

    def described(self, rows: Array) -> Tensor:
        """The same for rows. The first that are given set the features' scale."""
        described = torch.empty(len(rows), self.examples_per_row, self.shape[0])
        step = max(1, _BATCH_PATCHES // self.examples_per_row)
        with progress("describing patches") as report:
            for start in range(0, len(rows), step):
                some = torch.from_numpy(rows[start : start + step])
                described[start : start + step] = self.describe(self.levelled(some))
                report(min(1, (start + step) / len(rows)), f"{start:,} of {len(rows):,} images")
        if not self._has_scale:
            sample = described[:: -(-len(rows) // _SCALING_IMAGES)].flatten(0, 1)
            centre, spread, device = sample.mean(0), sample.std(0).clamp(min=1e-4), self.centre.device
            self._has_scale, self.centre, self.spread = True, centre.to(device), spread.to(device)
            described.sub_(centre).div_(spread)
        return described

    def training_batch(self, stored: Tensor) -> TrainingBatch:
        return TrainingBatch(
            torch.add(stored, torch.randn_like(stored), alpha=_NOISE) if self.training else stored, stored
        )

    def frozen_layers(self) -> list[Layer]:
        shape, count = [self.examples_per_row, *self.shape], sum(map(torch.numel, self.backbone.parameters()))
        return [Layer("backbone", type(self.backbone.network).__name__, shape, count)]

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        return self.likelihood.nll(output, target).sum(1)

    def squared_errors(self, rows: Tensor, features: Tensor, output: Tensor) -> Tensor:
        residual = output - features
        return (residual * residual).mean(1).reshape(-1, *self.grid)
