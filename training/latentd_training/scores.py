"""What scores share, and the two textbook ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from latentd_runtime.graph_names import HEATED_SCORES, SCORER, GraphFile
from latentd_training.vae import Posterior, Vae

Compute: TypeAlias = Callable[..., tuple[Tensor, ...]]


class Pass(NamedTuple):
    """Rows, once through the VAE at the posterior mean."""

    rows: Tensor
    features: Tensor
    posterior: Posterior
    output: Tensor
    trunk: Tensor
    errors: Tensor  # squared, for each column or position
    reconstruction_error: Tensor


def run(vae: Vae, rows: Tensor) -> Pass:
    features = vae.observation.features(rows)
    posterior = vae.encode(features)
    output, trunk = vae.decode(posterior.mean, posterior.label)
    errors = vae.observation.squared_errors(rows, features, output)
    return Pass(rows, features, posterior, output, trunk, errors, errors.flatten(1).mean(1))


def in_batches(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    size = max(1, 2**18 // rows[0].numel())
    return torch.cat([function(part) for part in rows.split(size)])


class Score(nn.Module):
    has_light_tail = False  # among normal rows

    def __init__(self, vae: Vae) -> None:
        super().__init__()
        self.vae = vae

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        """Each row's score, and for images a map of where it comes from."""
        raise NotImplementedError

    def graphs(self) -> dict[GraphFile, tuple[Compute, list[str]]]:
        """For each graph that scores rows: what it computes of them, and its outputs' names."""
        return {SCORER: (self._scorer, HEATED_SCORES)}

    def _scorer(self, rows: Tensor) -> tuple[Tensor, ...]:
        passed = run(self.vae, rows)
        scores, heat = self(passed)
        # Two outputs can't be one value, as they are for the reconstruction score.
        return scores * 1.0 if scores is passed.reconstruction_error else scores, passed.reconstruction_error, heat


class Reconstruction(Score):
    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        return passed.reconstruction_error, passed.errors


class Elbo(Score):
    """The negative ELBO in nats, with the likelihood taken at the posterior mean."""

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        nats = self.vae.observation.nll(passed.output, passed.features) + passed.posterior.kl().sum(1)
        return nats.reshape(-1, self.vae.observation.examples_per_row).mean(1), passed.errors
