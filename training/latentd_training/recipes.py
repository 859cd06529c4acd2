"""The sizes and rates of a run. Each kind has its own, for whatever the settings leave open."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from latentd_training.settings import Settings

_MOST_EPOCHS = 300


@dataclass(frozen=True, kw_only=True)
class Recipe:
    hidden: list[int]
    latent: int
    beta: float
    batch_size: int
    learning_rate: float
    weight_decay: float
    steps: int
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


def steps_for(examples: int, *, epochs: int, batch_size: int, least: int, most: int) -> int:
    steps = np.clip(epochs * examples // batch_size, least, most)
    return int(min(steps, _MOST_EPOCHS * math.ceil(examples / batch_size)))
