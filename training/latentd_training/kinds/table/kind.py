"""Tables and arrays."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any, cast

import msgspec
import numpy as np
import torch
from torch import Tensor

from latentd import operations
from latentd.errors import InvalidInput
from latentd.rows import Array, Table, take
from latentd.values import listing, match_name
from latentd_runtime.folder import ModelFiles
from latentd_runtime.kinds.base import RunScorer
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, TableSchema
from latentd_runtime.model import Model
from latentd_training.data.feedback import COUNTS, STORED_VERDICTS, Feedback
from latentd_training.data.given import Given
from latentd_training.data.splits import Split, folds_of, split
from latentd_training.kinds.base import Kind, Trained
from latentd_training.kinds.table.guessing.fitting import fit_guessing
from latentd_training.kinds.table.guessing.screening import with_screening
from latentd_training.kinds.table.limits import rows_within_range, set_limits
from latentd_training.kinds.table.marginals import fit_marginals
from latentd_training.kinds.table.observation import TableObservation
from latentd_training.kinds.table.schema import infer_schema
from latentd_training.kinds.table.score import Folds, TableScore
from latentd_training.kinds.table.taught import TaughtScore
from latentd_training.kinds.table.unknowns import WithUnknowns
from latentd_training.kinds.table.verdicts import Verdicts, places_among, read_verdicts, widen
from latentd_training.observation import Observation
from latentd_training.recipes import Recipe
from latentd_training.scores import Score, in_batches, run

log = logging.getLogger("latentd")

_GUESSING_EFFORT_FOR_ARRAYS = 0.3  # unnamed numbers are mostly features for detection, and seldom filled or drawn
_MARGINAL_VALUES = 2**17
_MANY_COLUMNS = 1000
_ENOUGH_HELD_OUT = 2000
_MOST_MEASURED_ROWS = 50_000
_MOST_MEASURED_VALUES = 2**24


class TableKind(Kind):
    prior_rows = 3000
    prior_components = 24
    prior_includes_spread = True  # the decoder needs it to give the data's. Images come out sharper without.
    guessing_effort = 1.0
    arch = "mlp"
    schema: TableSchema
    verdicts: Verdicts | None = None
    whole_score: type[WithUnknowns] = WithUnknowns

    def __init__(self, given: Given) -> None:
        self.settings = settings = given.settings
        if settings.arch not in ("auto", "mlp") or settings.image_size or settings.backbone:
            raise InvalidInput(
                "--arch conv, --arch features, --backbone and --image-size are for images, and this is a table"
            )
        self.examples = given.examples(given.blocks())
        self._given = given
        if isinstance(rows := self.examples.rows, Table) and len(rows.columns) > _MANY_COLUMNS:
            log.info("working out what each of %s columns holds", f"{len(rows.columns):,}")
        self._read_examples()

    def warn_of_left_out(self, *used: str) -> None:
        """`used` are columns that serve otherwise."""
        settings = self.settings
        told = [
            *used,
            *settings.ignore,
            settings.label_column or "",
            settings.weight_column or "",
            settings.group or "",
        ]
        if guessed := [f"{name} ({why})" for name, why in self.schema.left_out.items() if not match_name(name, told)]:
            log.warning("leaving out %s; --categorical or --numeric keeps a column", listing(guessed))

    def _read_examples(self) -> None:
        settings, before = self._given.settings, cast(TableSchema, self._given.earlier and self._given.earlier.schema)
        try:
            while True:  # rows that are left out must leave no trace in the schema
                self.schema = infer_schema(
                    self.examples.rows, self._given.first.unnamed, settings, before, self.examples.marks
                )
                read = TableCodec(self.schema).read(self.examples.rows, settings.skips_bad_rows)
                if read.errors and settings.skips_bad_rows:
                    self.examples = self.examples.without(read.errors)
                    continue
                self.tensor = read.checked()
                set_limits(self.schema, self.tensor, settings)
                if (within := rows_within_range(self.schema, self.tensor, settings)).all():
                    return
                self.examples = self.examples.only(np.flatnonzero(within))
        except InvalidInput as error:
            raise self.examples.place(error) from None

    def take_feedback(self, feedback: Feedback, group: str = "") -> None:
        """Confirmed anomalies leave the examples, and rejected alarms join the tensor, after the examples' rows."""
        if self.settings.score != "auto":
            raise InvalidInput(f"verdicts teach the default score, and can't change --score {self.settings.score}")
        verdicts = read_verdicts(feedback, self.schema, group)
        if not verdicts.is_anomaly:
            return
        self.verdicts, rows, is_anomaly = verdicts, verdicts.rows(), verdicts.anomalies()
        if len(among := places_among(self.tensor, TableCodec(self.schema).read(rows).tensor[is_anomaly])):
            log.warning("confirmed anomalies that are left out of the data: %s", f"{len(among):,}")
            self.examples = self.examples.only(np.delete(np.arange(len(self.tensor)), among))
            self._read_examples()
        widen(self.schema, cast(Table, take(rows, np.flatnonzero(~is_anomaly))))
        self.reviewed = TableCodec(self.schema).read(rows).checked()
        self.tensor = np.concatenate([self.tensor, self.reviewed[~is_anomaly]])
        set_limits(self.schema, self.tensor, self.settings)
        examples, added = self.examples, (0, int((~is_anomaly).sum()))
        weights = None if examples.weights is None else np.pad(examples.weights, added, constant_values=1)
        commonest = np.bincount(examples.labels + 1).argmax() - 1
        self.examples = replace(
            examples, labels=np.pad(examples.labels, added, constant_values=commonest), weights=weights
        )

    def strata(self) -> Array:
        """For each example: rows that are held out should come from each of these alike."""
        return self.examples.labels[: len(self.examples.rows)]

    def split(self, generator: np.random.Generator) -> Split:
        """Rejected alarms were picked for their high scores, so they would distort a threshold."""
        parts = split(count := len(self.examples.rows), self.strata(), generator)
        return parts._replace(training=np.append(parts.training, np.arange(count, len(self.tensor))))

    def facts(self) -> dict[str, Any]:
        if self.verdicts is None:
            return super().facts()
        is_anomaly = self.verdicts.anomalies()
        return super().facts() | dict(zip(COUNTS, (int(is_anomaly.sum()), int((~is_anomaly).sum())), strict=True))

    def history(self) -> dict[str, bytes]:
        return {STORED_VERDICTS: self.verdicts.stored()} if self.verdicts else {}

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
        return TableScore(trained.vae, self._folds(trained.split)[1])

    def score(self, trained: Trained) -> Score:
        if self.settings.score == "auto":
            rows, folds = self._folds(trained.split)
            score: Score = (crossed := TableScore(trained.vae, folds))
            rows, usual = rows[folds.folds >= 0], crossed.normal_scores
            if self.verdicts:
                reviewed, is_anomaly = torch.from_numpy(self.reviewed), torch.from_numpy(self.verdicts.anomalies())
                score = TaughtScore(
                    crossed, reviewed[is_anomaly], reviewed[~is_anomaly], self.settings.false_alarm_rate
                )
                usual = score.normal_scores
        else:
            score, rows = super().score(trained), trained.split.calibration
            usual = in_batches(lambda some: score(run(trained.vae, some))[0], torch.from_numpy(self.tensor[rows]))
        whole = self.whole_score(score, self.schema, torch.from_numpy(self.tensor), usual)
        self.judged, self.judged_scores = rows, (usual + in_batches(whole.penalty, self._as_if_new(rows))).numpy()
        return whole

    def normal_scores(self, score: Score, scorer: RunScorer, parts: Split) -> tuple[Array, Array | None]:
        return self.judged_scores, None

    def _folds(self, parts: Split) -> tuple[Array, Folds]:
        """Where the held-out rows are too few for a steady threshold, or for what is learned on top of the score,
        every row takes its turn."""
        count, weights = len(self.tensor), self.examples.weights
        is_held_out = np.isin(np.arange(count), parts.calibration)
        folds = is_held_out - 1
        if is_held_out.sum() < _ENOUGH_HELD_OUT or self.verdicts or self.settings.group:
            folds[: len(self.examples.rows)] = folds_of(self.strata())
        generator = np.random.default_rng(self.settings.seed)
        rows = generator.permutation(count)
        if weights is not None:
            rows = rows[np.argsort(generator.exponential(size=count) / weights[rows])]
        most = min(_MOST_MEASURED_ROWS, max(1000, _MOST_MEASURED_VALUES // self.tensor.shape[1]))
        rows = rows[(np.arange(count) < most) | (is_held_out[rows] & (is_held_out[rows].cumsum() <= most))]
        return rows, Folds(torch.from_numpy(self.tensor[rows]), self._as_if_new(rows), folds[rows], is_held_out[rows])

    def rows_as_new(self, rows: Array) -> Array:
        """A copy of these rows of the tensor, free of whatever was fitted to them."""
        copied: Array = self.tensor[rows]
        return copied

    def _as_if_new(self, rows: Array) -> Tensor:
        """A category that occurs once would be unknown had its row come later, and new rows will bring as many."""
        marked = self.rows_as_new(rows)
        for index, column in enumerate(self.schema.columns):
            if isinstance(column, CategoryColumn) and len(column.categories) > 2:
                codes, counts = np.unique(self.tensor[:, index], return_counts=True)
                if (counts == 1).sum() > 2:
                    marked[np.isin(marked[:, index], codes[counts == 1]), index] = UNSEEN
        return torch.from_numpy(marked)

    def completed(self, files: ModelFiles, trained: Trained) -> ModelFiles:
        count = int(np.clip(_MARGINAL_VALUES // self.tensor.shape[1], 500, 8000))
        work = Model(files, device="cpu").prepare(operations.sample(count, seed=0))
        marginals = fit_marginals(self.schema, work.stage.run(work.inputs)[0], trained.fitted.numpy())
        files = replace(files, manifest=msgspec.structs.replace(files.manifest, marginals=marginals))
        return with_screening(self.with_guesser(files, trained))

    def with_guesser(self, files: ModelFiles, trained: Trained, is_scaled: bool = False) -> ModelFiles:
        effort = self.guessing_effort if self.schema.shape is None else _GUESSING_EFFORT_FOR_ARRAYS
        graphs, learned = fit_guessing(
            self.schema.columns, self.tensor, self.examples, trained.split, self.settings, effort
        )
        learned.columns = self.schema.columns if is_scaled else None
        manifest = msgspec.structs.replace(
            files.manifest, guessing=learned, operations=[*files.manifest.operations, "fill"]
        )
        return replace(files, manifest=manifest, graphs={**files.graphs, **graphs})
