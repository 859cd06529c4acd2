"""What every score of a table adds: alarms for unknown and impossible values, and blame."""

from __future__ import annotations

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor

from latentd_runtime.graph_names import EXPLAINED_SCORES, EXPLAINER, SCORER, SCORES, GraphFile
from latentd_runtime.kinds.table.schema import CategoryColumn, ColumnSchema, TableSchema
from latentd_training.kinds.table.observation import TableObservation
from latentd_training.scores import Compute, Pass, Score, run

# A column may bring a new category this often and still raise an alarm for each.
_RARE = 0.002
_IMPOSSIBLE = 100.0  # times the penalty for an unknown value, so that no false-alarm rate is low enough to excuse it


class WithUnknowns(Score):
    """Adds a penalty for each category or gap that training never saw, which the network can't judge, and for
    each number past its limits."""

    def __init__(self, score: Score, schema: TableSchema, all_rows: Tensor, usual: Tensor) -> None:
        """`usual` is what `score` gives to normal rows."""
        super().__init__(score.vae)
        self.score = score
        features = self.vae.observation.features(all_rows[:: max(1, len(all_rows) // 2000)]).numpy()
        lowest, highest = torch.from_numpy(np.quantile(features, [0.002, 0.998], axis=0)).float()
        self.lowest, self.highest = lowest - 1, highest + 1
        span = float(usual.max() - usual.min()) + 0.1 * float(usual.abs().median()) + 1e-6
        self.weights = torch.tensor(
            [_novelty(column, values) for column, values in zip(schema.columns, all_rows.T, strict=False)]
        )
        # With few held-out rows the threshold is extrapolated, and so lies further out.
        ordinary = float(usual.quantile(0.9) - usual.min())
        self.alarming = span * (2 + 60 / len(usual))
        self.penalties = torch.where(self.weights == 1, self.alarming, self.weights * ordinary)

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        return self.score(passed)[0] + self.penalty(passed.rows), passed.errors

    def penalty(self, rows: Tensor) -> Tensor:
        table = cast(TableObservation, self.vae.observation)
        reading = table.read(rows)
        penalties = reading.unknown * self.penalties
        if table.has_limits:
            penalties = penalties + table.impossible(reading) * (_IMPOSSIBLE * self.alarming)
        return penalties.sum(1)

    def graphs(self) -> dict[GraphFile, tuple[Compute, list[str]]]:
        def explainer(rows: Tensor) -> tuple[Tensor, ...]:
            passed = run(self.vae, rows)
            return self(passed)[0], passed.reconstruction_error, self.blame(passed)

        return {SCORER: (lambda rows: self._scorer(rows)[:2], SCORES), EXPLAINER: (explainer, EXPLAINED_SCORES)}

    def blame(self, passed: Pass) -> Tensor:
        """Of each column. It names the suspects, which the guesser then judges."""
        table = cast(TableObservation, self.vae.observation)
        # The network extrapolates badly, so it sees a far-out value as just outside the usual range.
        inside = torch.minimum(torch.maximum(passed.features, self.lowest), self.highest)
        output = self.vae(inside)
        # As much as a residual of a hundred deviations where the value alone raises the alarm, else of three.
        reading = table.read(passed.rows)
        blame = table.surprises(passed.features, output, beyond=passed.features - inside)
        blame = blame + reading.unknown * torch.where(self.weights == 1, 1e4, 9.0)
        return blame + table.impossible(reading) * 1e6 if table.has_limits else blame


def _novelty(column: ColumnSchema, values: Tensor) -> float:
    """1 where a new value is a real surprise, falling towards 0 for a column that often brings one."""
    if not isinstance(column, CategoryColumn):
        return 1.0
    seen_once = int((values[~values.isnan()].long().bincount() == 1).sum())
    rate = seen_once / len(values)  # Good and Turing's estimate
    return 1.0 if rate <= _RARE or seen_once <= 2 else math.log(rate) / math.log(_RARE)
