"""Small images, which the VAE learns to draw."""

from __future__ import annotations

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_training.data.given import Given
from latentd_training.kinds.base import Kind, Trained
from latentd_training.kinds.images import read_images
from latentd_training.kinds.pixels.observation import Pixels
from latentd_training.kinds.pixels.score import PixelScore
from latentd_training.networks.base import Network
from latentd_training.networks.conv import Conv, default_channels
from latentd_training.networks.mlp import Mlp
from latentd_training.observation import Observation
from latentd_training.recipes import Recipe, steps_for
from latentd_training.scores import Score
from latentd_training.vae import Vae

_WHITENED_ROWS = 5000


class PixelKind(Kind):
    schema: ImageSchema

    def __init__(self, given: Given, found: ImageSchema, arch: str) -> None:
        self.settings, self.arch = given.settings, arch
        self.schema, self.examples = read_images(given, found)
        self.tensor = cast(Array, self.examples.rows)

    def observation(self, training: Tensor) -> Observation:
        return Pixels(self.schema, training, self.settings.likelihood == "bernoulli")

    def recipe(self, observation: Observation, examples: int) -> Recipe:
        beta = 1.0 if self.settings.likelihood == "bernoulli" else 4.0
        if self.arch == "mlp":
            return Recipe(
                hidden=[512, 256],
                latent=32,
                beta=beta,
                batch_size=128,
                learning_rate=0.002,
                weight_decay=0.01,
                steps=steps_for(examples, epochs=20, batch_size=128, least=1000, most=8000),
                mixed_precision=True,
            )
        # A large image is many examples in one, so fewer make a batch, and a step's cost stays bounded.
        batch_size = int(np.clip(2**17 // (self.schema.height * self.schema.width), 8, 64))
        return Recipe(
            hidden=default_channels(self.schema.height, self.schema.width),
            latent=32,
            beta=beta,
            batch_size=batch_size,
            learning_rate=0.003,
            weight_decay=0.01,
            steps=steps_for(examples, epochs=10, batch_size=batch_size, least=1200, most=7000),
        )

    def network(self, observation: Observation, hidden: list[int], code: int) -> Network:
        shape = observation.shape
        if self.arch == "conv" and 2 ** len(hidden) > 2 * max(shape[1:]):
            raise InvalidInput(f"each of --hidden halves the image, and {len(hidden)} are too many for its size")
        network = Conv(shape, hidden, code) if self.arch == "conv" else Mlp(shape, hidden, code, nn.ReLU)
        cast(Pixels, observation).start_at_mean(network)
        return network

    def vae(self, observation: Observation, recipe: Recipe) -> Vae:
        vae = super().vae(observation, recipe)
        return vae.to(memory_format=torch.channels_last) if self.arch == "conv" else vae

    def default_score(self, trained: Trained) -> Score:
        validation = torch.from_numpy(self.tensor[trained.split.validation])
        return PixelScore(trained.vae, trained.fitted[:_WHITENED_ROWS], validation)
