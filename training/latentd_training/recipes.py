"""The parts and sizes for each kind of data, where the settings leave them open."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from latentd.errors import InvalidInput
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_runtime.kinds.table.schema import TableSchema
from latentd_training.data.dataset import Dataset
from latentd_training.kinds.photographs.observation import Patches
from latentd_training.kinds.pixels.observation import Pixels
from latentd_training.kinds.table.observation import TableObservation
from latentd_training.networks.base import Network
from latentd_training.networks.conv import Conv, default_channels
from latentd_training.networks.mlp import Mlp
from latentd_training.observation import Observation
from latentd_training.settings import Settings
from latentd_training.vae import Vae


@dataclass(frozen=True)
class Recipe:
    hidden: list[int]
    latent: int
    beta: float
    batch_size: int
    learning_rate: float
    weight_decay: float
    steps: int
    # The shares of the run after which badly fitted examples are drawn more often.
    refocus: tuple[float, ...] = ()
    # Whether its matrix products are large enough to gain from bfloat16, on a CPU that has it.
    mixed_precision: bool = False

    def under(self, settings: Settings, examples: int) -> Recipe:
        batch_size = min(settings.batch_size or self.batch_size, examples)
        return replace(
            self,
            hidden=settings.hidden or self.hidden,
            latent=settings.latent or self.latent,
            beta=0.0 if settings.plain else self.beta if settings.beta is None else settings.beta,
            batch_size=batch_size,
            learning_rate=settings.learning_rate or self.learning_rate,
            steps=settings.epochs * math.ceil(examples / batch_size) if settings.epochs else self.steps,
        )


def make_observation(dataset: Dataset, settings: Settings, training: Tensor) -> Observation:
    bernoulli = settings.likelihood == "bernoulli"
    if isinstance(dataset.schema, TableSchema):
        return TableObservation(dataset.schema, training, bernoulli)
    if dataset.backbone:
        return Patches(dataset.schema, training, dataset.backbone)
    return Pixels(dataset.schema, training, bernoulli)


def default_recipe(dataset: Dataset, settings: Settings, observation: Observation, examples: int) -> Recipe:
    size = math.prod(observation.shape)
    if isinstance(dataset.schema, TableSchema):
        steps = max(1000, min(examples // 20, 4000)) * min(1, 200 / (160 + size))
        # Adam's steps move a wide layer's output further.
        rate = 0.015 * min(1, 96 / max(settings.hidden or [96]))
        # At a beta of 1 the codes keep too little of a row to reconstruct it, or to sample well.
        return Recipe([96, 96], min(16, size + 1), 0.1, 256, rate, 0.1, int(max(250, min(steps, 300 * examples / 256))))
    if dataset.arch == "features":
        # Most patches are plain surface. Refocusing teaches the rare normal ones, such as edges and marks.
        return Recipe([1280], 128, 0.2, 256, 0.0015, 0.01, _steps(10, examples, 256, 600, 3000), refocus=(0.25, 0.5))
    beta = 1.0 if settings.likelihood == "bernoulli" else 4.0
    if dataset.arch == "mlp":
        return Recipe(
            [512, 256], 32, beta, 128, 0.002, 0.01, _steps(20, examples, 128, 1000, 8000), mixed_precision=True
        )
    assert isinstance(dataset.schema, ImageSchema)
    # A large image is many examples in one, so fewer make a batch, and a step's cost stays bounded.
    batch = int(np.clip(2**17 // (dataset.schema.height * dataset.schema.width), 8, 64))
    channels = default_channels(dataset.schema.height, dataset.schema.width)
    return Recipe(channels, 32, beta, batch, 0.003, 0.01, _steps(10, examples, batch, 1200, 7000))


def _steps(epochs: int, examples: int, batch: int, least: int, most: int) -> int:
    return int(min(np.clip(epochs * examples // batch, least, most), 300 * math.ceil(examples / batch)))


def make_vae(dataset: Dataset, settings: Settings, observation: Observation, recipe: Recipe) -> Vae:
    classes = len(dataset.examples.classes) if settings.conditional else 0
    code = recipe.latent + classes
    network: Network
    if dataset.arch == "conv":
        if 2 ** len(recipe.hidden) > 2 * max(observation.shape[1:]):
            raise InvalidInput(f"each of --hidden halves the image, and {len(recipe.hidden)} are too many for its size")
        network = Conv(observation.shape, recipe.hidden, code)
    else:
        network = Mlp(observation.shape, recipe.hidden, code, nn.ReLU if isinstance(observation, Pixels) else nn.SiLU)
    if isinstance(observation, Pixels):
        observation.start_at_mean(network)
    if settings.score == "auto":
        observation.attach(network)
    vae = Vae(observation, network, recipe.latent, classes, settings.plain)
    return vae.to(memory_format=torch.channels_last) if dataset.arch == "conv" else vae
