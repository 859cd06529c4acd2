"""The default score for pixel models: errors of shape and of brightness, and how far out the code lies."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from latentd_training.kinds.frames import VoidFrames, detail
from latentd_training.kinds.pixels.observation import Pixels
from latentd_training.scores import Pass, Score, in_batches, run
from latentd_training.vae import Vae

# Of the edges, the pixels and the code, each as a multiple of its mean on validation images.
_WEIGHTS = torch.tensor([1.0, 0.25, 0.5])
_VOID = 100.0  # what a blank frame adds, where a normal image scores about 1


class PixelScore(Score):
    def __init__(self, vae: Vae, training: Tensor, validation: Tensor) -> None:
        super().__init__(vae)
        codes = in_batches(lambda rows: vae.encode(vae.observation.features(rows)).mean, training)
        variances, axes = torch.linalg.eigh(codes.T.cov().reshape(vae.latent, vae.latent))
        self.centre = codes.mean(0)
        self.whitening = axes / (variances.relu() + 0.01 * variances.mean() + 1e-6).sqrt()
        self.void = VoidFrames(in_batches(lambda rows: detail(vae.observation.features(rows)), training))

        def means(rows: Tensor) -> Tensor:
            return torch.stack([term.reshape(len(rows), -1).mean(1) for term in self._terms(run(vae, rows))], 1)

        self.weights = (_WEIGHTS / _WEIGHTS.sum() / (in_batches(means, validation).mean(0) + 1e-6)).tolist()

    def _terms(self, passed: Pass) -> tuple[Tensor, Tensor, Tensor]:
        pixels = self.vae.observation
        assert isinstance(pixels, Pixels) and pixels.edges is not None
        residual = pixels.predicted_edges(passed.trunk) - pixels.edges(passed.features)
        edges = F.interpolate(
            (residual * residual).mean(1, keepdim=True), scale_factor=pixels.edges.cell, mode="bilinear"
        )
        whitened = (passed.posterior.mean - self.centre) @ self.whitening
        return edges[:, 0, : pixels.shape[1], : pixels.shape[2]], passed.errors, (whitened * whitened).mean(1)

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        edges, pixels, code = self._terms(passed)
        heat = self.weights[0] * edges + self.weights[1] * pixels
        heat = torch.maximum(heat, _VOID * self.void(detail(passed.features)).reshape(-1, 1, 1))
        return heat.flatten(1).mean(1) + self.weights[2] * code, heat
