"""The graph for windows: each term, their sum, and each reading's blame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_runtime.kinds.series.layout import PLANES, SHORT, TERMS, Layout
from latentd_runtime.kinds.series.limits import reaching
from latentd_training.kinds.series.views import VIEWS, NearestCentres, bins_of, fading
from latentd_training.kinds.series.window_vae import train_vae
from latentd_training.settings import Settings

# A term counts once it is this many deviations above its usual value, and then as a logarithm: so several
# signs together outweigh a single huge one, and a term that a lasting change keeps high hides no other.
_ONSET = 3.0
_STILL_WEIGHT = 3.0  # it counts as it is, since normal rows have none
_WEIGHTS = {"row": 0.5, "stillness": 0.0, "short swing": 1.5, "half swing": 1.5, "whole shape": 1.5, "forecast": 0.7}
# With a single reading, these would only repeat its level.
_LONE_READING_WEIGHTS = {"row": 0.0, "relation": 0.3, "odd reading": 0.0, "short relation": 0.0}
_LEAST_SPREAD = 0.003  # in a group's own scale
_AT_ONCE, _MOST_FITTED = 2048, 12_000
# Each reading has these signs, and each sign its stage. Their squares are its blame.
_SIGNS = {"level": 1, "short level": 2, "long level": 3, "movement": 4, "forecast": 2, "relation": 0, "vae": 3}
# These terms are summed over the readings as fourth powers, so that one reading among many still shows.
_PEAKED = {"long level": "long level", "movement": "movement", "forecast": "forecast", "relation": "odd reading"}
_PLAIN = ("level", "short level")  # and these as squares


class Inputs(NamedTuple):
    windows: Tensor
    rarities: Tensor
    known: Tensor

    def take(self, rows: Tensor | slice) -> Inputs:
        return Inputs(*(part[rows] for part in self))

    def reaching(self, known: int) -> Inputs:
        return self.take(_reaching(self.known, known))


class _Signs(NamedTuple):
    each: Tensor  # [rows, signs x readings]
    together: Tensor  # the squares of the terms for relations, short relations and the VAE
    misses: Tensor  # [rows, 3 x readings]: by how much the season, the forecast and the relations miss the row
    row: Tensor
    stillness: Tensor
    by_bin: Tensor  # [bins, rows, readings]
    error: Tensor  # the VAE's, on the row itself


class SeriesScore(nn.Module):
    def __init__(self, layout: Layout, training: Inputs, held_out: Inputs, settings: Settings) -> None:
        """`training` is in random order."""
        super().__init__()
        self.layout, self.bins = layout, sum(layout.bins)
        stages = {term.name: layout.stages[term.stage] for term in TERMS}
        self.term_stages = torch.tensor(list(stages.values()), dtype=torch.float32)
        self.sign_stages = self._for_each_reading([layout.stages[stage] for stage in _SIGNS.values()])
        reached = {rows: training.reaching(rows).windows[:_MOST_FITTED] for rows in set(layout.stages)}
        self.views, names = nn.ModuleList(), []
        for bins in sorted({bins_of(view, layout) for view in VIEWS.values()}):
            alike = [name for name, view in VIEWS.items() if bins_of(view, layout) == bins]
            windows = [reached[stages[name]][:, : self.bins] for name in alike]
            self.views.append(NearestCentres([VIEWS[name] for name in alike], layout, windows))
            names += alike
        # As `_raw_terms` computes them.
        names += [_PEAKED.get(name, "") for name in _SIGNS] + [name if name in _PLAIN else "" for name in _SIGNS]
        names += ["relation", "short relation", "vae", "rarity", "stillness"]
        self.order = torch.tensor([names.index(term.name) for term in TERMS])
        self._fit_relations(reached[0][:, 0], reached[SHORT][:, :SHORT].mean(1))
        self._fit_forecast(reached[SHORT])
        self.vae_bins = SHORT + layout.bins[1]
        self.vae_stages = self._for_each_reading([0] + [SHORT] * (SHORT - 1) + [layout.quarter] * layout.bins[1])
        self.vae_weights = self._for_each_reading(torch.cat([fading(SHORT), fading(layout.bins[1])]).square())
        shown, unseen = (self._vae_input(part.windows, part.known) for part in (training, held_out))
        self.vae = train_vae(shown, unseen[:: max(1, len(unseen) // 1000)], settings)
        self.least_movement = (
            0.05 * training.reaching(layout.window // 2).windows[:, self._plane("movement")].mean(0) + 1e-3
        )
        self._fit_signs(Inputs(*map(torch.cat, zip(training, held_out, strict=True))))
        self._fit_terms(held_out)

    def _for_each_reading(self, values: Sequence[float] | Tensor) -> Tensor:
        return torch.as_tensor(values).float().repeat_interleave(self.layout.readings)

    def _plane(self, name: str) -> int:
        return self.bins + PLANES.index(name)

    def _fit_relations(self, rows: Tensor, short_means: Tensor) -> None:
        self.row_mean, self.row_whitening = _whitening(rows)
        self.short_mean, self.short_whitening = _whitening(short_means)
        precision = self.row_whitening @ self.row_whitening.T
        self.unexplained = precision / precision.diagonal()  # by the other readings

    def _fit_forecast(self, windows: Tensor) -> None:
        """Each reading from its own last rows and its season, by ridge regression."""
        windows = windows[:8000].double()
        last = windows[:, 1:2]
        causes = torch.cat([windows[:, 2:SHORT] - last, last, windows[:, self._plane("season"), None]], 1)
        causes = F.pad(causes, (0, 0, 0, 1), value=1.0).permute(2, 0, 1)
        products = causes.transpose(1, 2) @ causes
        products += torch.diag_embed(1e-4 * products.diagonal(dim1=1, dim2=2) + 1e-3)
        changes = (windows[:, 0] - windows[:, 1]).T[..., None]
        weights = torch.linalg.solve(products, causes.transpose(1, 2) @ changes)[..., 0].T.float()
        self.lag_weights, (self.last_weight, self.season_weight, self.drift) = weights[:-3], weights[-3:]

    def _fit_signs(self, rows: Inputs) -> None:
        signs = torch.cat([self._signs(part.windows, part.known).each for part in _parts(rows, _MOST_FITTED)])
        known = torch.cat([part.known for part in _parts(rows, _MOST_FITTED)])
        middles, rises, falls, blames = [], [], [], []
        for (name, stage), own in zip(_SIGNS.items(), signs.split(self.layout.readings, 1), strict=True):
            own = own[_reaching(known, self.layout.stages[stage])]
            middle = own.median(0).values
            spread = (own - middle).square().mean(0).sqrt() + _LEAST_SPREAD
            tail = max(1, len(own) // 1000)
            low, high = (own.topk(tail, 0, largest).values[-1] - middle for largest in (False, True))
            rise, fall = high + 0.3 * spread, low - 0.3 * spread
            middles.append(middle)
            rises.append(1 / rise)
            falls.append(1 / fall * (name != "vae"))
            blames.append(1 / spread)
        self.middles, self.rises, self.falls, self.inverse_spreads = map(torch.cat, (middles, rises, falls, blames))
        # The VAE spreads one reading's fault over all, so it only tips the balance.
        self.most_blame = self._for_each_reading([2.0 if name == "vae" else 1e12 for name in _SIGNS])
        self.usual_rarity = rows.rarities.quantile(0.999, dim=0) + 1

    def _fit_terms(self, held_out: Inputs) -> None:
        raw = torch.cat(
            [self._raw_terms(self._signs(part.windows, part.known), part.rarities)[0] for part in _parts(held_out)]
        )
        typical, spread = [], []
        for stage, own in zip(self.term_stages, raw.T, strict=True):
            own = own[_reaching(held_out.known, stage)]
            typical.append(own.mean())
            spread.append(own.std() + 0.02 * own.mean() + 1e-3)
        self.steepness = 1 / torch.stack(spread)
        self.onsets = torch.stack(typical) + _ONSET * torch.stack(spread)
        weights = _WEIGHTS | (_LONE_READING_WEIGHTS if self.layout.readings == 1 else {})
        self.counted_weights = torch.tensor([weights.get(term.name, 1.0) for term in TERMS])
        self.raw_weights = torch.tensor([_STILL_WEIGHT * (term.name == "stillness") for term in TERMS])

    def _vae_input(self, windows: Tensor, known: Tensor) -> Tensor:
        """Rows that are not known are taken to be like this one."""
        flat, readings = windows.reshape(-1, self.layout.row_values), self.layout.readings
        row = flat[:, :readings].repeat(1, self.vae_bins)
        is_known = (known - self.vae_stages + 1).clamp(0, 1)
        return (row + is_known * (flat[:, : self.vae_bins * readings] - row)).clamp(-30, 30)

    def _signs(self, windows: Tensor, known: Tensor) -> _Signs:
        readings = self.layout.readings
        flat = windows.reshape(-1, self.layout.row_values)
        by_bin = windows[:, : self.bins].transpose(0, 1)
        # Slices of a flat row are single copies.
        row, last = flat[:, :readings], flat[:, readings : 2 * readings]
        levels, movement, season, stillness = flat[:, self.bins * readings :].split([3 * readings, *[readings] * 3], 1)
        lags = ((by_bin[2:SHORT] - last) * self.lag_weights[:, None]).sum(0)
        forecast = row - last - (lags + last * self.last_weight + season * self.season_weight + self.drift)
        centred = row - self.row_mean
        relation = centred @ self.unexplained
        shown = self._vae_input(windows, known)
        decoded = self.vae(shown)
        errors = decoded - shown
        squares = (errors * errors * self.vae_weights).reshape(-1, self.vae_bins, readings).sum(1)
        error = decoded[:, :readings] - row
        each = [levels, (movement.abs() + self.least_movement).log(), forecast, relation, squares.sqrt()]
        whitened = torch.cat(
            [centred @ self.row_whitening, (by_bin[:SHORT].mean(0) - self.short_mean) @ self.short_whitening], 1
        )
        together = (whitened * whitened).reshape(-1, 2, readings).sum(2), squares.sum(1, keepdim=True)
        misses = torch.cat([row - season, forecast, relation], 1)
        return _Signs(
            torch.cat(each, 1), torch.cat(together, 1), misses, row, stillness, by_bin, (error * error).mean(1)
        )

    def _raw_terms(self, signs: _Signs, rarities: Tensor) -> tuple[Tensor, Tensor]:
        """Also each sign's square, in units of its usual extreme."""
        centred = signs.each - self.middles
        beyond, plain = (
            torch.maximum(centred * self.rises, centred * self.falls).clamp(max=1e8),
            centred * self.inverse_spreads,
        )
        beyond = beyond * beyond
        by_sign = -1, len(_SIGNS), self.layout.readings
        squares = [
            (beyond * beyond).reshape(by_sign).sum(2).sqrt(),
            (plain * plain).reshape(by_sign).sum(2),
            signs.together,
            (rarities * rarities).sum(1, keepdim=True),
        ]
        by_bin = signs.by_bin.reshape(self.bins, -1)
        views = torch.cat([views(by_bin) for views in self.views]).T
        raw = torch.cat([views, torch.cat(squares, 1).sqrt(), signs.stillness.sum(1, keepdim=True)], 1)
        return raw.index_select(1, self.order), beyond

    def forward(self, windows: Tensor, rarities: Tensor, known: Tensor) -> tuple[Tensor, ...]:
        signs, readings = self._signs(windows, known), self.layout.readings
        raw, beyond = self._raw_terms(signs, rarities)
        counted = (1 + F.softplus(((raw - self.onsets) * self.steepness).clamp(-30, 1e17))).log()
        terms = (counted * self.counted_weights + raw * self.raw_weights) * (known - self.term_stages + 1).clamp(0, 1)
        beyond = torch.minimum(beyond * (known - self.sign_stages + 1).clamp(0, 1), self.most_blame)
        # A frozen reading is the cause of whatever it throws out of line.
        blame = beyond.reshape(-1, len(_SIGNS), readings).sum(1)
        blame = blame + signs.stillness * (10 * blame + 100)
        # The season, the forecast and the other readings each expect a value. The most surprised counts most.
        weights = torch.cat([beyond[:, :readings], beyond[:, 4 * readings : 6 * readings]], 1) + 1e-3
        weights = weights * weights
        missed, total = ((part.reshape(-1, 3, readings).sum(1)) for part in (weights * signs.misses, weights))
        rare = rarities / self.usual_rarity
        return terms.sum(1), signs.error, terms, torch.cat([blame, rare * rare], 1), signs.row - missed / total


def _reaching(known: Tensor, rows: Tensor | int) -> Tensor:
    return torch.from_numpy(reaching(known[:, 0].numpy(), int(rows)))


def _parts(rows: Inputs, most: int | None = None) -> list[Inputs]:
    rows = rows.take(slice(None, None, -(-len(rows.known) // most))) if most else rows
    return [rows.take(slice(start, start + _AT_ONCE)) for start in range(0, len(rows.known), _AT_ONCE)]


def _whitening(rows: Tensor) -> tuple[Tensor, Tensor]:
    mean, spread = rows.mean(0), rows.std(0) + _LEAST_SPREAD
    standard = ((rows - mean) / spread).double()
    variances, directions = torch.linalg.eigh(standard.T @ standard / len(rows))
    return mean, (directions * (variances.relu() + 0.002).rsqrt()).float() / spread[:, None]
