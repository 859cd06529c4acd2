"""Photographs, as a backbone describes their patches."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.folder import ModelFiles
from latentd_runtime.kinds.base import RunScorer
from latentd_runtime.kinds.image.codec import ImageCodec
from latentd_runtime.kinds.image.kind import hottest_of
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_training.data.feedback import COUNTS, STORED_VERDICTS, Feedback
from latentd_training.data.given import Given
from latentd_training.data.splits import Split
from latentd_training.kinds.base import Kind, Trained
from latentd_training.kinds.frames import VoidFrames, detail
from latentd_training.kinds.images import Places, digest, read_images
from latentd_training.kinds.photographs import findings
from latentd_training.kinds.photographs.crossfit import Learned, Material, learn
from latentd_training.kinds.photographs.flaws import made_up
from latentd_training.kinds.photographs.loading import DEFAULT, load_backbone, try_out
from latentd_training.kinds.photographs.observation import Patches
from latentd_training.kinds.photographs.score import PatchScore
from latentd_training.kinds.photographs.verdicts import Verdicts, read_verdicts
from latentd_training.observation import Observation
from latentd_training.recipes import Recipe, steps_for
from latentd_training.scores import Score, in_batches

log = logging.getLogger("latentd")

FEWEST_IMAGES, MOST_IMAGES = 10, 1500
_MOST_FEATURES = 2**28  # 1 GiB; past that, only every so many images are kept
_MOST_TRAINING_PATCHES = 60_000  # of the VAE
_MOST_VOID_SHARE = 0.1


class PhotographKind(Kind):
    """The tensor holds the good images, and then any reviewed ones that were not among them."""

    always_shares_steps = True
    arch = "features"
    schema: ImageSchema
    _learned: Learned | None = None  # None for a textbook score
    _verdicts: Verdicts | None = None

    def __init__(self, given: Given, found: ImageSchema) -> None:
        self.settings, self._name = given.settings, given.settings.backbone or DEFAULT
        self._backbone = backbone = load_backbone(self._name)
        self._places: Places = {}
        self.schema, self.examples = read_images(
            given, found, backbone.side, backbone.stride, MOST_IMAGES, self._places
        )
        values = try_out(backbone, self._name, self.schema.height, self.schema.width)
        count = len(self.examples.rows)
        if count > (most := max(2 * FEWEST_IMAGES, _MOST_FEATURES // values)):
            log.warning("at this size, the features of %d of the %d images fit in memory", most, count)
            self.examples = self.examples.only(np.linspace(0, count - 1, most).astype(np.intp))
        self.tensor = cast(Array, self.examples.rows)
        self._given = len(self.tensor)

    def take_feedback(self, feedback: Feedback) -> None:
        if self.settings.score != "auto":
            raise InvalidInput(f"verdicts teach the default score, and can't change --score {self.settings.score}")
        self._verdicts = read_verdicts(feedback, ImageCodec(self.schema))
        known = set(map(digest, self.tensor))
        new = self._verdicts.images[[digest(image) not in known for image in self._verdicts.images]]
        self.tensor, examples, added = np.concatenate([self.tensor, new]), self.examples, (0, len(new))
        weights = None if examples.weights is None else np.pad(examples.weights, added, constant_values=1)
        self.examples = replace(examples, labels=np.pad(examples.labels, added, "edge"), weights=weights)

    def prepare(self, device: str) -> None:
        verdicts = dict(zip(map(digest, self._verdicts[0]), self._verdicts[1], strict=True)) if self._verdicts else {}
        said = np.array([int(verdicts.get(digest(image), -1)) for image in self.tensor])
        if (count := int((said != 1)[: self._given].sum())) < FEWEST_IMAGES:
            raise InvalidInput(f"training needs at least {FEWEST_IMAGES} good photographs, and got {count}")
        given = self.tensor[: self._given]
        self._patches = patches = Patches(self.schema, torch.from_numpy(given), self._backbone)
        try:
            self._features = patches.to(device).described(self.tensor)
            if self.settings.score != "auto":
                return
            flaws = made_up(self._view, self._features[: self._given], self._backbone.stride, patches.describe)
        finally:
            patches.cpu()
        self._details = in_batches(lambda rows: detail(patches.images(rows)), torch.from_numpy(self.tensor))
        is_void = (VoidFrames(self._details, _MOST_VOID_SHARE)(self._details) > 0).numpy() & (said < 0)
        material = Material(self._view, self._features, patches.grid, flaws, is_void, said == 0, said == 1)
        self._learned = learn(material, np.random.default_rng(self.settings.seed))
        self._good = np.flatnonzero((said != 1) & ~self._learned.is_suspect)

    def _view(self, images: Tensor) -> Tensor:
        return self._patches.levelled(torch.from_numpy(self.tensor)[images])

    def split(self, generator: np.random.Generator) -> Split:
        if self._learned is None:
            return super().split(generator)
        parts = self._learned.parts[self._good]
        validates = np.isin(parts, generator.choice(parts, max(1, len(np.unique(parts)) // 25)))
        training = self._good if validates.all() else self._good[~validates]
        # Rejected alarms were picked for their high scores, so those that were added would distort a threshold.
        return Split(training, self._good[validates], self._good[self._good < self._given])

    def observation(self, training: Tensor) -> Observation:
        return self._patches

    def stored(self, observation: Observation, indexes: Array, device: str) -> tuple[Tensor, Tensor]:
        each = observation.examples_per_row
        chosen = torch.randperm(len(indexes) * each)[:_MOST_TRAINING_PATCHES]
        return self._features[torch.from_numpy(indexes)[chosen // each], chosen % each].to(device), chosen // each

    def recipe(self, observation: Observation, examples: int) -> Recipe:
        return Recipe(
            hidden=[256],
            latent=128,
            beta=0.2,
            batch_size=256,
            learning_rate=0.003,
            weight_decay=0.01,
            steps=steps_for(examples, epochs=5, batch_size=256, least=400, most=1200),
        )

    def default_score(self, trained: Trained) -> Score:
        assert self._learned is not None
        void = VoidFrames(self._details[self._good], 0)
        return PatchScore(trained.vae, self._learned.spotter, self._learned.panel, void)

    def normal_scores(self, score: Score, scorer: RunScorer, parts: Split) -> tuple[Array, Array | None]:
        if self._learned is None:
            return super().normal_scores(score, scorer, parts)
        return self._learned.scores[parts.calibration], hottest_of(self._learned.heat[parts.calibration])

    def facts(self) -> dict[str, Any]:
        facts = {**super().facts(), "backbone": self._name}
        if self._learned:
            *_, scores, _, parts, is_suspect = self._learned
            given = np.union1d(self._good[self._good < self._given], np.flatnonzero(is_suspect))
            scores, parts, rate = scores[given], parts[given], self.settings.false_alarm_rate
            facts["suspect_images"], facts["different_parts"] = len(self._suspects()), len(np.unique(parts))
            facts["highest_likely_rate"] = findings.highest_rate(scores, parts, is_suspect[given], rate)
        if self._verdicts:
            anomalies = int(self._verdicts.is_anomaly.sum())
            facts.update(zip(COUNTS, (anomalies, len(self._verdicts.images) - anomalies), strict=True))
        return facts

    def completed(self, files: ModelFiles, trained: Trained) -> ModelFiles:
        if self._learned:
            facts, rate = files.manifest.training, self.settings.false_alarm_rate
            findings.tell(self._suspects(), facts["different_parts"], rate, facts["highest_likely_rate"])
        return files

    def history(self) -> dict[str, bytes]:
        files = {STORED_VERDICTS: self._verdicts.stored()} if self._verdicts else {}
        return files | ({findings.SUSPECTS: findings.suspects_file(suspects)} if (suspects := self._suspects()) else {})

    def _suspects(self) -> list[tuple[str, int]]:
        """The strangest first."""
        if self._learned is None:
            return []
        order = np.argsort(-self._learned.scores)
        digests = dict.fromkeys(digest(self.tensor[row]) for row in order[self._learned.is_suspect[order]])
        return [place for key in digests for place in self._places[key]]
