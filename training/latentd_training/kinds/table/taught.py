"""The default score, taught by confirmed anomalies and rejected alarms. It keeps none of their rows."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from latentd.rows import Array
from latentd_training.kinds.table.classifier import Classifier, fit_classifiers
from latentd_training.kinds.table.observation import squash
from latentd_training.kinds.table.pardons import Pardons
from latentd_training.kinds.table.score import TableScore
from latentd_training.scores import Pass, Score, in_batches, run

_FOLDS = 5
_MOST_TRUST = 0.8
_HALF_TRUST_ANOMALIES = 9.5
_SHARES = torch.tensor([0.02, 0.16, 0.5, 0.84, 0.95, 0.99])
_ALARM = 2.3  # where a standard normal's top 1% begins
_VALUES_AT_ONCE = 2**20


class _NormalScale:
    """Maps scores so that those of normal rows lie about as a standard normal's do, which makes them comparable."""

    def __init__(self, usual: Tensor) -> None:
        knots, levels = usual.quantile(_SHARES), torch.special.ndtri(_SHARES)
        least = 0.02 * float(knots[-1] - knots[0]) + 1e-3
        widths = knots.diff().clamp(min=least)
        knots = torch.cat([knots[:1], knots[0] + widths.cumsum(0)])
        outer = (levels[2] - levels[0]) / (knots[2] - knots[0]), (levels[-1] - levels[2]) / (knots[-1] - knots[2])
        self._slopes = torch.cat([outer[0][None], levels.diff() / widths, outer[1][None]])
        self._starts, self._lowest = torch.cat([knots[:1], knots]), levels[0]
        self._least = F.pad(torch.tensor([-1e9]), (0, len(knots)))
        self._most = torch.cat([torch.zeros(1), widths, torch.tensor([1e9])])

    def __call__(self, scores: Tensor) -> Tensor:
        steps = (scores.unsqueeze(1) - self._starts).maximum(self._least).minimum(self._most)
        levels: Tensor = (steps * self._slopes).sum(1) + self._lowest
        return levels


def _top_only(level: Tensor) -> Tensor:
    """Unchanged among the alarms, and falling away below them."""
    return level.minimum(3 * level - 2 * _ALARM)


class TaughtScore(Score):
    def __init__(self, untaught: TableScore, anomalies: Tensor, rejected: Tensor, rate: float) -> None:
        super().__init__(untaught.vae)
        self.untaught = untaught
        self.classifier: Classifier | None = None
        self.pardons: Pardons | None = None
        judged = untaught.judged
        self.normal_scores = untaught.normal_scores
        if len(anomalies):
            self._middle = in_batches(untaught.reference.ranked, judged.points[:2000]).mean(0)
            self.normal_scores = self._learn(anomalies, rejected, judged.folds % _FOLDS)
        if len(rejected):
            scores = in_batches(lambda rows: self(run(self.vae, rows))[0], rejected)
            scales = untaught.reference.scales
            places, others = (untaught.table.points(rows) * scales for rows in (rejected, anomalies))
            gaps = in_batches(untaught.reference.distances, untaught.table.points(rejected))[:, 0]
            quiet = self.normal_scores.quantile(1 - min(0.5, max(0.1, 5 * rate)))
            if (scores > quiet).any():
                self.pardons = Pardons(places, scores - quiet, gaps, untaught.usual_gap, others)
                self.normal_scores = self.normal_scores - in_batches(self.pardons, judged.points * scales)

    def _features(self, points: Tensor, signs: Tensor) -> Tensor:
        return torch.cat([self.untaught.reference.ranked(points) - self._middle, squash(2 * signs) / 4], 1)

    def _features_of(self, rows: Tensor) -> Tensor:
        return self._features(self.untaught.table.points(rows), self.untaught.signs(run(self.vae, rows)))

    def _learn(self, anomalies: Tensor, rejected: Tensor, folds: Array) -> Tensor:
        """Gives the normal rows' scores, each from a classifier that was trained without its fold."""
        judged = self.untaught.judged
        size = max(1, _VALUES_AT_ONCE // judged.points.shape[1])
        normal = torch.cat(list(map(self._features, judged.points.split(size), judged.signs.split(size))))
        confirmed = in_batches(self._features_of, anomalies)
        cleared = in_batches(self._features_of, rejected) if len(rejected) else normal[:0]
        left_out = [folds == fold for fold in np.unique(folds)]
        served, *others = fit_classifiers(normal, confirmed, cleared, [np.zeros(len(normal), bool), *left_out])
        likeness = torch.zeros(len(normal))
        for own, classifier in zip(left_out, others, strict=True):
            likeness[own] = classifier(normal[own])
        self.classifier = served
        self._trust = _MOST_TRUST / (1 + (_HALF_TRUST_ANOMALIES / len(anomalies)) ** 2)
        self._likeness, self._strangeness = _NormalScale(likeness), _NormalScale(self.untaught.normal_scores)
        self._blend = _NormalScale(
            torch.lerp(self._strangeness(self.untaught.normal_scores), self._likeness(likeness), self._trust)
        )
        return self._joined(self.untaught.normal_scores, likeness)

    def _joined(self, strangeness: Tensor, likeness: Tensor) -> Tensor:
        """A blend ranks best. But either alone can raise an alarm: what no verdict covers must still be found, and so
        must the likes of a single confirmed anomaly."""
        strange, alike = self._strangeness(strangeness), self._likeness(likeness)
        blend = self._blend((1 - self._trust) * strange + self._trust * alike)
        return F.softplus(blend.maximum(_top_only(strange)).maximum(_top_only(alike - 0.2)).clamp(min=-30))

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        points, signs = self.untaught.table.points(passed.rows), self.untaught.signs(passed)
        scores = self.untaught.joined(signs)
        if self.classifier is not None:
            scores = self._joined(scores, self.classifier(self._features(points, signs)))
        if self.pardons is not None:
            scores = scores - self.pardons(points * self.untaught.reference.scales)
        return scores, passed.errors
