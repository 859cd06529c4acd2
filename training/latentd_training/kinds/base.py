"""What training needs of a kind of input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.folder import ModelFiles
from latentd_runtime.kinds.base import RunScorer
from latentd_runtime.manifest import Schema
from latentd_runtime.recalibration import raw_scores
from latentd_training.data.examples import Examples
from latentd_training.data.feedback import Feedback
from latentd_training.data.splits import Split, split
from latentd_training.networks.base import Network
from latentd_training.networks.mlp import Mlp
from latentd_training.observation import Observation
from latentd_training.recipes import Recipe
from latentd_training.scores import Elbo, Reconstruction, Score
from latentd_training.settings import Settings
from latentd_training.vae import Vae


@dataclass(frozen=True)
class Trained:
    """A VAE whose training is over, on the CPU, and the rows to fit its score to."""

    vae: Vae
    split: Split
    fitted: Tensor  # a sample of the rows that it saw, in random order


class Kind(ABC):
    """One data set, and the parts of a model that suit it."""

    prior_rows: ClassVar[int] = 20_000
    prior_components: ClassVar[int] = 100
    prior_includes_spread: ClassVar[bool] = False  # of each row's posterior
    always_shares_steps: ClassVar[bool] = False  # between threads, however small a batch is

    settings: Settings
    arch: str
    schema: Schema
    examples: Examples
    tensor: Array  # the examples' rows, as the graphs take them

    def take_feedback(self, feedback: Feedback) -> None:
        """Called before anything else, and only if there are verdicts."""
        raise InvalidInput("--feedback is for tables and photographs; these images would need --arch features")

    def prepare(self, device: str) -> None:
        """Work that comes before the split, and gains from the device."""
        return

    def stored(self, observation: Observation, indexes: Array, device: str) -> tuple[Tensor, Tensor]:
        """These rows' examples on the device, and which of the rows each comes from."""
        return observation.stored(torch.from_numpy(self.tensor[indexes]).to(device))

    def split(self, generator: np.random.Generator) -> Split:
        return split(len(self.tensor), self.examples.labels, generator)

    def history(self) -> dict[str, bytes]:
        """Files of its own for `history/`, which is not served and not exported."""
        return {}

    @abstractmethod
    def observation(self, training: Tensor) -> Observation: ...

    @abstractmethod
    def recipe(self, observation: Observation, examples: int) -> Recipe:
        """For whatever the settings leave open."""

    @abstractmethod
    def default_score(self, trained: Trained) -> Score: ...

    def network(self, observation: Observation, hidden: list[int], code: int) -> Network:
        return Mlp(observation.shape, hidden, code, nn.SiLU)

    def vae(self, observation: Observation, recipe: Recipe) -> Vae:
        classes = len(self.examples.classes) if self.settings.conditional else 0
        network = self.network(observation, recipe.hidden, recipe.latent + classes)
        if self.settings.score == "auto":
            observation.attach(network)
        return Vae(observation, network, recipe.latent, classes, self.settings.plain)

    def score(self, trained: Trained) -> Score:
        textbook = {"reconstruction": Reconstruction, "elbo": Elbo}.get(self.settings.score)
        return textbook(trained.vae) if textbook else self.default_score(trained)

    def normal_scores(self, score: Score, scorer: RunScorer, parts: Split) -> tuple[Array, Array | None]:
        """What `fit_calibration` takes. `scorer` runs the exported `score`."""
        return raw_scores(self.schema, scorer, [self.tensor[parts.calibration]])

    def facts(self) -> dict[str, Any]:
        """For the `training` field of model.json."""
        return {"arch": self.arch}

    def completed(self, files: ModelFiles, trained: Trained) -> ModelFiles:
        """A last step, for what needs the calibrated model to run."""
        return files
