"""The default score for photographs: how far the worst patches stand out."""

from __future__ import annotations

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from latentd_training.observations.patches import Patches
from latentd_training.scores.base import Pass, Score, in_batches
from latentd_training.vae import Vae

_WORST_SHARE = 0.01
_RIDGE = 0.03
_FITTED_PATCHES = 30_000


class PatchScore(Score):
    def __init__(self, vae: Vae, patches: Tensor) -> None:
        super().__init__(vae)
        sample = patches[torch.randperm(len(patches))[:_FITTED_PATCHES]].cpu()
        residuals = in_batches(lambda features: features - vae(features), sample)
        variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
        self.whitening = axes / (variances.relu() + _RIDGE * variances.mean() + 1e-9).sqrt()

    def forward(self, run: Pass) -> tuple[Tensor, Tensor]:
        patches = cast(Patches, self.vae.observation)
        whitened = (run.features - run.output) @ self.whitening
        heat = (whitened * whitened).mean(1).reshape(-1, 1, *patches.grid)
        # Against its surroundings and against the image's median: a new lot or lighting warms all patches alike.
        contrast = (heat - 0.5 * F.avg_pool2d(heat, 5, 1, 2, count_include_pad=False)).flatten(1)
        upper_half = contrast.topk(patches.examples_per_row // 2 + 1).values
        worst = upper_half[:, : max(1, round(_WORST_SHARE * patches.examples_per_row))].mean(1)
        return worst - upper_half[:, -1], heat[:, 0]
