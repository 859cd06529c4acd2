"""The default score for photographs: how far the worst patches stand out."""

from __future__ import annotations

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from latentd_training.kinds.frames import VoidFrames, detail
from latentd_training.kinds.photographs.observation import Patches
from latentd_training.scores import Pass, Score, in_batches
from latentd_training.vae import Vae

_WORST_SHARE = 0.01
_RIDGE = 0.03
_FITTED_IMAGES = 400
_PRIOR_IMAGES = 10
_FITTED_PATCHES = 30_000
_VOID = 10_000.0  # what a blank frame adds, where a defect scores about 10


class PatchScore(Score):
    def __init__(self, vae: Vae, patches: Tensor, rows: Tensor) -> None:
        super().__init__(vae)
        self.void = VoidFrames(in_batches(lambda some: detail(cast(Patches, vae.observation).images(some)), rows))
        sample = patches[torch.randperm(len(patches))[:_FITTED_PATCHES]].cpu()
        residuals = in_batches(lambda features: features - vae(features), sample)
        variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
        self.whitening = axes / (variances.relu() + _RIDGE * variances.mean() + 1e-9).sqrt()
        # Some places, such as a part's edge, are always harder. With few images, the places are treated more alike.
        images = patches.reshape(-1, vae.observation.examples_per_row, patches.shape[1])
        images = images[:: -(-len(images) // _FITTED_IMAGES)].cpu()
        heat = in_batches(lambda features: self._raw_heat(features - vae(features)), images.flatten(0, 1))
        by_place = heat.reshape(len(images), -1).sum(0)
        self.usual = (by_place + _PRIOR_IMAGES * heat.mean()) / (len(images) + _PRIOR_IMAGES) + 1e-9

    def _raw_heat(self, residuals: Tensor) -> Tensor:
        whitened: Tensor = residuals @ self.whitening
        return (whitened * whitened).mean(1)

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        patches = cast(Patches, self.vae.observation)
        heat = self._raw_heat(passed.features - passed.output).reshape(-1, patches.examples_per_row) / self.usual
        heat = heat.reshape(-1, 1, *patches.grid)
        # Against its surroundings and against the image's median: a new lot or lighting warms all patches alike.
        contrast = (heat - 0.5 * F.avg_pool2d(heat, 5, 1, 2, count_include_pad=False)).flatten(1)
        upper_half = contrast.topk(patches.examples_per_row // 2 + 1).values
        worst = upper_half[:, : max(1, round(_WORST_SHARE * patches.examples_per_row))].mean(1)
        void = _VOID * self.void(detail(patches.images(passed.rows)))
        return worst - upper_half[:, -1] + void, torch.maximum(heat[:, 0], void.reshape(-1, 1, 1))
