"""Photographs, whose patches the VAE learns as a backbone describes them."""

from __future__ import annotations

from typing import Any, cast

from torch import Tensor

from latentd.rows import Array
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_training.data.given import Given
from latentd_training.kinds.base import Kind, Trained
from latentd_training.kinds.images import read_images
from latentd_training.kinds.photographs.loading import DEFAULT, load_backbone, try_out
from latentd_training.kinds.photographs.observation import Patches
from latentd_training.kinds.photographs.score import PatchScore
from latentd_training.observation import Observation
from latentd_training.recipes import Recipe, steps_for
from latentd_training.scores import Score

MOST_IMAGES = 1500


class PhotographKind(Kind):
    always_shares_steps = True
    arch = "features"
    schema: ImageSchema

    def __init__(self, given: Given, found: ImageSchema) -> None:
        self.settings = given.settings
        name = given.settings.backbone or DEFAULT
        self._backbone = backbone = load_backbone(name)
        self.schema, self.examples = read_images(given, found, backbone.side, backbone.stride, MOST_IMAGES)
        try_out(backbone, name, self.schema.height, self.schema.width)
        self.tensor = cast(Array, self.examples.rows)

    def observation(self, training: Tensor) -> Observation:
        return Patches(self.schema, training, self._backbone)

    def recipe(self, observation: Observation, examples: int) -> Recipe:
        return Recipe(
            hidden=[1280],
            latent=128,
            beta=0.2,
            batch_size=256,
            learning_rate=0.0015,
            weight_decay=0.01,
            steps=steps_for(examples, epochs=10, batch_size=256, least=600, most=3000),
            # Most patches are plain surface. Refocusing teaches the rare normal ones, such as edges and marks.
            refocus=(0.25, 0.5),
        )

    def default_score(self, trained: Trained) -> Score:
        return PatchScore(trained.vae, trained.stored, trained.fitted)

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "backbone": self.settings.backbone or DEFAULT}
