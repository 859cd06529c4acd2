"""The VAE that learns windows."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from latentd_training.loop import StoredExamples, Trainer
from latentd_training.networks.mlp import Mlp
from latentd_training.observation import Observation
from latentd_training.recipes import Recipe
from latentd_training.settings import Settings
from latentd_training.vae import Vae

_BATCH = 128
_NOISE = 0.1  # in a group's own scale: the deviation that the likelihood allows


class Windows(Observation):
    draws_rows = False

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shape = (width,)

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        return (output - target).square().sum(1) / (2 * _NOISE**2)


def train_vae(training: Tensor, validation: Tensor, settings: Settings) -> Vae:
    """It is small, and so stays on the CPU."""
    steps = int(min(max(10 * len(training) / _BATCH, 200), 800))
    recipe = Recipe(
        hidden=[64],
        latent=12,
        beta=0.0 if settings.plain else 1.0,
        batch_size=min(_BATCH, len(training)),
        learning_rate=0.005,
        weight_decay=0.05,
        steps=steps,
    )
    observation = Windows(training.shape[1])
    vae = Vae(
        observation, Mlp(observation.shape, recipe.hidden, recipe.latent, nn.SiLU), recipe.latent, 0, settings.plain
    )
    examples = (StoredExamples(part, torch.zeros(len(part), dtype=torch.long)) for part in (training, validation))
    with torch.enable_grad():
        Trainer(vae, recipe, next(examples), next(examples), settings.seed).fit(None, False, None)
    return vae
