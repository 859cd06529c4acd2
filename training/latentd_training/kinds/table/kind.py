"""Tables and arrays."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import cast

import msgspec
import numpy as np
import torch
from torch import Tensor

from latentd import operations
from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd.values import listing, match_name
from latentd_runtime.folder import ModelFiles
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, TableSchema
from latentd_runtime.model import Model
from latentd_training.data.given import Given
from latentd_training.data.splits import Split
from latentd_training.kinds.base import Kind, Trained
from latentd_training.kinds.table.marginals import fit_marginals
from latentd_training.kinds.table.observation import TableObservation
from latentd_training.kinds.table.schema import infer_schema
from latentd_training.kinds.table.score import TableScore, WithUnknowns
from latentd_training.observation import Observation
from latentd_training.recipes import Recipe
from latentd_training.scores import Score

log = logging.getLogger("latentd")

_MARGINAL_VALUES = 2**17
_SCALING_ROWS = 2000


class TableKind(Kind):
    prior_rows = 3000
    prior_components = 24
    prior_includes_spread = True  # the decoder needs it to give the data's. Images come out sharper without.
    arch = "mlp"
    schema: TableSchema

    def __init__(self, given: Given) -> None:
        self.settings = settings = given.settings
        if settings.arch not in ("auto", "mlp") or settings.image_size or settings.backbone:
            raise InvalidInput(
                "--arch conv, --arch features, --backbone and --image-size are for images, and this is a table"
            )
        self.examples = given.examples(given.blocks())
        before = cast(TableSchema, given.earlier.schema) if given.earlier else None
        try:
            while True:  # bad rows must leave no trace in the schema
                self.schema = infer_schema(
                    self.examples.rows, given.first.unnamed, settings, before, self.examples.marks
                )
                read = TableCodec(self.schema).read(self.examples.rows, settings.skips_bad_rows)
                if not (read.errors and settings.skips_bad_rows):
                    break
                self.examples = self.examples.without(read.errors)
            self.tensor = read.checked()
        except InvalidInput as error:
            raise self.examples.place(error) from None
        told = [*settings.ignore, settings.label_column or "", settings.weight_column or ""]
        if guessed := [f"{name} ({why})" for name, why in self.schema.left_out.items() if not match_name(name, told)]:
            log.warning("leaving out %s; --categorical or --numeric keeps a column", listing(guessed))

    def observation(self, training: Tensor) -> Observation:
        return TableObservation(self.schema, training, self.settings.likelihood == "bernoulli")

    def recipe(self, observation: Observation, examples: int) -> Recipe:
        size = observation.shape[0]
        steps = max(1000, min(examples // 20, 4000)) * min(1, 200 / (160 + size))
        return Recipe(
            hidden=[96, 96],
            latent=min(16, size + 1),
            beta=0.1,  # at 1 the codes keep too little of a row to reconstruct it, or to sample well
            batch_size=256,
            # Adam's steps move a wide layer's output further.
            learning_rate=0.015 * min(1, 96 / max(self.settings.hidden or [96])),
            weight_decay=0.1,
            steps=int(max(250, min(steps, 300 * examples / 256))),
        )

    def default_score(self, trained: Trained) -> Score:
        return TableScore(trained.vae, trained.fitted, self._scaling_rows(trained.split))

    def score(self, trained: Trained) -> Score:
        all_rows = torch.from_numpy(self.tensor)
        return WithUnknowns(super().score(trained), self.schema, all_rows, self._scaling_rows(trained.split))

    def calibration_rows(self, held_out: Array) -> Array:
        """A category that occurs once would be unknown had its row come later, and new rows will bring as many."""
        marked = held_out.copy()
        for index, column in enumerate(self.schema.columns):
            if isinstance(column, CategoryColumn):
                codes, counts = np.unique(self.tensor[:, index], return_counts=True)
                if (counts == 1).sum() > 2:
                    marked[np.isin(marked[:, index], codes[counts == 1]), index] = UNSEEN
        return marked

    def completed(self, files: ModelFiles, trained: Trained) -> ModelFiles:
        count = int(np.clip(_MARGINAL_VALUES // self.tensor.shape[1], 500, 8000))
        work = Model(files, device="cpu").prepare(operations.sample(count, seed=0))
        marginals = fit_marginals(self.schema, work.stage.run(work.inputs)[0], trained.fitted.numpy())
        return replace(files, manifest=msgspec.structs.replace(files.manifest, marginals=marginals))

    def _scaling_rows(self, split: Split) -> Tensor:
        # These rows only set a few scales, which is too little for the calibration to notice.
        return torch.from_numpy(self.tensor[split.calibration[:: max(1, len(split.calibration) // _SCALING_ROWS)]])
