"""The default score for tables, and what every score of a table adds: unknown values and blame."""

from __future__ import annotations

import math
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from latentd_runtime.graph_names import EXPLAINED_SCORES, EXPLAINER, SCORER, SCORES, GraphFile
from latentd_runtime.kinds.table.schema import CategoryColumn, ColumnSchema, TableSchema
from latentd_training.kinds.table.centres import local_whitening, make_centres
from latentd_training.kinds.table.observation import TableObservation
from latentd_training.scores import Compute, Pass, Score, in_batches, run
from latentd_training.vae import Vae

# Of: the whitened distance to the nearest centre, the city-block distance to a few near ones, the
# encoder's suspicion, and the decoder's residual.
_WEIGHTS = torch.tensor([0.6, 0.25, 0.25, 0.25])
_GROUPS = 4
_HALF_TRUST_ROWS = 300  # a network that was trained on few rows counts for less
_STATE_LENGTH = 0.7  # so that two categories lie about one spread apart
# A column may bring a new category this often and still raise an alarm for each.
_RARE = 0.002


class TableScore(Score):
    """Four signs of strangeness. Each is standardised on held-out rows, and only its high side counts."""

    def __init__(self, vae: Vae, training: Tensor, held_out: Tensor) -> None:
        super().__init__(vae)
        points = self._points(training)
        centres, whitening = make_centres(points), local_whitening(points)
        self.groups = max(1, min(_GROUPS, len(centres) // 8))
        self.group_size = len(centres) // self.groups
        self.centres = centres[: self.groups * self.group_size]
        whitened = self.centres @ whitening
        # Whitened points end in a 1, which picks up the keys' squared lengths. A bias would be copied for every row.
        self.keys = torch.cat([-2 * whitened.T, whitened.square().sum(1)[None]])
        self.whitening, self.last_one = F.pad(whitening, (0, 1)), F.pad(torch.ones(1), (whitened.shape[1], 0))
        self.whitened = F.pad(whitened, (0, 1), value=1.0)
        self.offsets = torch.arange(self.groups) * self.group_size
        trust = len(training) / (len(training) + _HALF_TRUST_ROWS)
        self.weights = _WEIGHTS * torch.tensor([1, 1, trust, trust])
        terms = in_batches(lambda rows: self._terms(run(vae, rows)), held_out)
        terms[:, :2] = terms[:, :2].minimum(20 * terms[:, :2].quantile(0.9, 0))  # one wild row must not mute a term
        self.typical, self.spread = terms.mean(0), terms.std(0).clamp(min=0.01)

    def _points(self, rows: Tensor) -> Tensor:
        numbers, hot, _ = cast(TableObservation, self.vae.observation).read(rows)
        return numbers if hot is None else torch.cat([numbers, _STATE_LENGTH * hot], 1)

    def _terms(self, passed: Pass) -> Tensor:
        table = cast(TableObservation, self.vae.observation)
        assert table.corruption is not None
        points = self._points(passed.rows)
        whitened = torch.addmm(self.last_one, points, self.whitening)
        # The nearest of each random group stands in for the few nearest, which would need a slow sort.
        rough = (whitened @ self.keys).reshape(-1, self.groups, self.group_size)
        near = rough.argmin(2) + self.offsets
        # The product above loses digits, so it only chooses.
        gaps = whitened.unsqueeze(1) - self.whitened[near]
        terms = [
            (gaps * gaps).sum(2).amin(1, keepdim=True).sqrt(),
            (points - self.centres[near].mean(1)).abs().sum(1, keepdim=True),
            table.corruption.suspicion(passed.posterior.hidden),
            table.surprises(passed.features, passed.output).sum(1, keepdim=True).sqrt(),
        ]
        return torch.cat(terms, 1)

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        excess = F.softplus(((self._terms(passed) - self.typical) / self.spread).clamp(-30, 1e17))
        return (excess * excess * self.weights).sum(1).sqrt(), passed.errors


class WithUnknowns(Score):
    """Adds a penalty for each category or gap that training never saw. The network can't judge those."""

    def __init__(self, score: Score, schema: TableSchema, all_rows: Tensor, held_out: Tensor) -> None:
        super().__init__(score.vae)
        self.score = score
        features = self.vae.observation.features(all_rows[:: max(1, len(all_rows) // 2000)]).numpy()
        lowest, highest = torch.from_numpy(np.quantile(features, [0.002, 0.998], axis=0)).float()
        self.lowest, self.highest = lowest - 1, highest + 1
        usual = in_batches(lambda rows: score(run(self.vae, rows))[0], held_out)
        span = float(usual.max() - usual.min()) + 0.1 * float(usual.abs().median()) + 1e-6
        self.weights = torch.tensor(
            [_novelty(column, values) for column, values in zip(schema.columns, all_rows.T, strict=True)]
        )
        # With few held-out rows the threshold is extrapolated, and so lies further out.
        ordinary = float(usual.quantile(0.9) - usual.min())
        alarming = span * (2 + 60 / len(usual))
        self.penalties = torch.where(self.weights == 1, alarming, self.weights * ordinary)

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        unknown = cast(TableObservation, self.vae.observation).read(passed.rows).unknown
        return self.score(passed)[0] + (unknown * self.penalties).sum(1), passed.errors

    def graphs(self) -> dict[GraphFile, tuple[Compute, list[str]]]:
        def explainer(rows: Tensor) -> tuple[Tensor, ...]:
            passed = run(self.vae, rows)
            return self(passed)[0], passed.reconstruction_error, *self.explain(passed)

        return {SCORER: (lambda rows: self._scorer(rows)[:2], SCORES), EXPLAINER: (explainer, EXPLAINED_SCORES)}

    def explain(self, passed: Pass) -> tuple[Tensor, Tensor]:
        """Each column's blame, and its expected value."""
        table = cast(TableObservation, self.vae.observation)
        # The network extrapolates badly, so it sees a far-out value as just outside the usual range.
        inside = torch.minimum(torch.maximum(passed.features, self.lowest), self.highest)
        output = self.vae(inside)
        # As much as a residual of a hundred deviations where the value alone raises the alarm, else of three.
        unknown = table.read(passed.rows).unknown * torch.where(self.weights == 1, 1e4, 9.0)
        return table.surprises(passed.features, output, beyond=passed.features - inside) + unknown, table.rows(output)


def _novelty(column: ColumnSchema, values: Tensor) -> float:
    """1 where a new value is a real surprise, falling towards 0 for a column that often brings one."""
    if not isinstance(column, CategoryColumn):
        return 1.0
    seen_once = int((values[~values.isnan()].long().bincount() == 1).sum())
    rate = seen_once / len(values)  # Good and Turing's estimate
    return 1.0 if rate <= _RARE or seen_once <= 2 else math.log(rate) / math.log(_RARE)
