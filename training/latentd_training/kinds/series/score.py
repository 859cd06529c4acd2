"""The graph for windows: each term, their sum, and each reading's blame."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_runtime.kinds.series.layout import PLANES, SHORT, TERMS, Layout
from latentd_runtime.kinds.series.limits import reaching
from latentd_training.kinds.series.views import VIEWS, NearestCentre, fading
from latentd_training.kinds.series.window_vae import train_vae
from latentd_training.settings import Settings

# A term counts once it is this many deviations above its usual value, and then as a logarithm: so several
# signs together outweigh a single huge one, and a term that a lasting change keeps high hides no other.
_ONSET = 3.0
_WEIGHTS = {"row": 0.5, "stillness": 3.0, "short swing": 1.5, "half swing": 1.5}
# With a single reading, these would only repeat its level.
_LONE_READING_WEIGHTS = {"row": 0.0, "relation": 0.3, "odd reading": 0.0, "short relation": 0.0}
_LEAST_SPREAD = 0.003  # in a group's own scale
_AT_ONCE = 2048
# Each reading has these signs, and each sign its stage. Their squares are its blame.
_SIGNS = {"level": 1, "short level": 2, "long level": 3, "movement": 4, "forecast": 2, "relation": 0, "vae": 3}
# These terms are summed over the readings as fourth powers, so that one reading among many still shows.
_PEAKED = ("long level", "movement", "forecast", "relation")


class Inputs(NamedTuple):
    windows: Tensor
    rarities: Tensor
    known: Tensor

    def take(self, rows: Tensor | slice) -> Inputs:
        return Inputs(*(part[rows] for part in self))

    def reaching(self, known: int) -> Inputs:
        return self.take(_reaching(self.known, known))


class SeriesScore(nn.Module):
    def __init__(self, layout: Layout, training: Inputs, held_out: Inputs, settings: Settings) -> None:
        """`training` is in random order."""
        super().__init__()
        self.layout, self.bins = layout, sum(layout.bins)
        stages = {term.name: layout.stages[term.stage] for term in TERMS}
        self.term_stages = torch.tensor(list(stages.values()), dtype=torch.float32)
        self.sign_stages = torch.tensor([layout.stages[stage] for stage in _SIGNS.values()]).float()
        by_reading = {rows: training.reaching(rows).windows[:, : self.bins].transpose(1, 2) for rows in layout.stages}
        self.views = nn.ModuleDict(
            {name: NearestCentre(view, layout, by_reading[stages[name]]) for name, view in VIEWS.items()}
        )
        self._fit_relations(by_reading[0][:, :, 0], by_reading[SHORT][:, :, :SHORT].mean(2))
        self._fit_forecast(training.reaching(SHORT).windows)
        self.vae_bins = SHORT + layout.bins[1]
        self.vae_stages = torch.tensor([1] + [SHORT] * (SHORT - 1) + [layout.quarter] * layout.bins[1]).float()[:, None]
        self.vae_stages[0] = 0
        self.vae_weights = torch.cat([fading(SHORT), fading(layout.bins[1])]).square()[None]
        shown, unseen = (self._vae_input(part.windows, part.known) for part in (training, held_out))
        self.vae = train_vae(shown, unseen[:: max(1, len(unseen) // 1000)], settings)
        self.least_movement = (
            0.05 * training.reaching(layout.window // 2).windows[:, self._plane("movement")].mean(0) + 1e-3
        )
        self._fit_signs(Inputs(*map(torch.cat, zip(training, held_out, strict=True))))
        self._fit_terms(held_out)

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
        signs = torch.cat([self._signs(*part)[0] for part in _parts(rows, 12_000)])
        known = torch.cat([part.known for part in _parts(rows, 12_000)])
        middles, rises, falls, blames = [], [], [], []
        for name, stage, own in zip(_SIGNS, self.sign_stages, signs.unbind(1), strict=True):
            own = own[_reaching(known, stage)]
            middle = own.median(0).values
            spread = (own - middle).square().mean(0).sqrt() + _LEAST_SPREAD
            tail = max(1, len(own) // 1000)
            low, high = (own.topk(tail, 0, largest).values[-1] - middle for largest in (False, True))
            rise, fall = high + 0.3 * spread, low - 0.3 * spread
            middles.append(middle)
            rises.append(1 / rise)
            falls.append(1 / fall * (name != "vae"))
            blames.append(1 / spread)
        self.middles, self.rises, self.falls, self.inverse_spreads = map(torch.stack, (middles, rises, falls, blames))
        # The VAE spreads one reading's fault over all, so it only tips the balance.
        self.most_blame = torch.tensor([2.0 if name == "vae" else 1e16 for name in _SIGNS])[:, None]
        self.usual_rarity = rows.rarities.quantile(0.999, dim=0) + 1

    def _fit_terms(self, held_out: Inputs) -> None:
        raw = torch.cat([self._raw_terms(*part)[0] for part in _parts(held_out)])
        typical, spread = [], []
        for stage, own in zip(self.term_stages, raw.T, strict=True):
            own = own[_reaching(held_out.known, stage)]
            typical.append(own.mean())
            spread.append(own.std() + 0.02 * own.mean() + 1e-3)
        self.steepness = 1 / torch.stack(spread)
        self.onsets = torch.stack(typical) + _ONSET * torch.stack(spread)
        weights = _WEIGHTS | (_LONE_READING_WEIGHTS if self.layout.readings == 1 else {})
        self.weights = torch.tensor([weights.get(term.name, 1.0) for term in TERMS])
        self.is_stillness = torch.tensor([term.name == "stillness" for term in TERMS])

    def _vae_input(self, windows: Tensor, known: Tensor) -> Tensor:
        """Rows that are not known are taken to be like this one."""
        recent = torch.where(known[:, None] >= self.vae_stages, windows[:, : self.vae_bins], windows[:, :1])
        return recent.reshape(-1, self.vae_bins * self.layout.readings).clamp(-30, 30)

    def _signs(self, windows: Tensor, rarities: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, signs, readings], and the VAE's error on the row itself."""
        row, last = windows[:, 0], windows[:, 1]
        lags = ((windows[:, 2:SHORT] - last[:, None]) * self.lag_weights).sum(1)
        change = lags + last * self.last_weight + windows[:, self._plane("season")] * self.season_weight + self.drift
        shown = self._vae_input(windows, known)
        decoded = self.vae(shown)
        squares = (decoded - shown).square().reshape(-1, self.vae_bins, self.layout.readings)
        signs = {name: windows[:, self._plane(name)] for name in ("level", "short level", "long level")} | {
            "movement": (windows[:, self._plane("movement")].abs() + self.least_movement).log(),
            "forecast": row - last - change,
            "relation": (row - self.row_mean) @ self.unexplained,
            "vae": (squares * self.vae_weights.T).sum(1).sqrt(),
        }
        error = (decoded[:, : self.layout.readings] - row).square().mean(1)
        return torch.cat([signs[name] for name in _SIGNS], 1).reshape(-1, len(_SIGNS), self.layout.readings), error

    def _raw_terms(self, windows: Tensor, rarities: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Also the signs, their squares in units of each one's usual extreme, and the VAE's error."""
        signs, error = self._signs(windows, rarities, known)
        centred = signs - self.middles
        beyond = torch.maximum(centred * self.rises, centred * self.falls).clamp(max=1e8).square()
        peaked, plain = (beyond * beyond).sum(2).sqrt().sqrt(), (centred * self.inverse_spreads).square().sum(2).sqrt()
        by_reading = windows[:, : self.bins].transpose(1, 2)
        terms = {name: view(by_reading) for name, view in self.views.items()}
        terms |= {name: (peaked if name in _PEAKED else plain)[:, index, None] for index, name in enumerate(_SIGNS)}
        terms |= {
            "odd reading": terms["relation"],
            "rarity": _length(rarities),
            "relation": _length((windows[:, 0] - self.row_mean) @ self.row_whitening),
            "short relation": _length((windows[:, :SHORT].mean(1) - self.short_mean) @ self.short_whitening),
            "vae": _length(signs[:, -1]),
            "stillness": windows[:, self._plane("stillness")].sum(1, keepdim=True),
        }
        return torch.cat([terms[term.name] for term in TERMS], 1), signs, beyond, error

    def forward(self, windows: Tensor, rarities: Tensor, known: Tensor) -> tuple[Tensor, ...]:
        raw, signs, beyond, error = self._raw_terms(windows, rarities, known)
        counted = (1 + F.softplus(((raw - self.onsets) * self.steepness).clamp(-30, 1e17))).log()
        terms = torch.where(self.is_stillness, raw, counted) * self.weights * (known >= self.term_stages).float()
        beyond = beyond * (known >= self.sign_stages).float()[..., None]
        # A frozen reading is the cause of whatever it throws out of line.
        blame = (torch.minimum(beyond, self.most_blame).sum(1) + 1e-6) * (1 + 10 * windows[:, self._plane("stillness")])
        blame = blame + 100 * windows[:, self._plane("stillness")]
        # The forecast, the other readings and the season each expect a value. The most surprised counts most.
        level, forecast, relation = (list(_SIGNS).index(name) for name in ("level", "forecast", "relation"))
        errors = signs[:, forecast], signs[:, relation], windows[:, 0] - windows[:, self._plane("season")]
        weights = [(beyond[:, sign].clamp(max=1e12) + 1e-3).square() for sign in (forecast, relation, level)]
        expected = windows[:, 0] - sum(map(torch.mul, weights, errors)) / sum(weights)
        return terms.sum(1), error, terms, torch.cat([blame, (rarities / self.usual_rarity).square()], 1), expected


def _reaching(known: Tensor, rows: Tensor | int) -> Tensor:
    return torch.from_numpy(reaching(known[:, 0].numpy(), int(rows)))


def _parts(rows: Inputs, most: int | None = None) -> list[Inputs]:
    rows = rows.take(slice(None, None, -(-len(rows.known) // most))) if most else rows
    return [rows.take(slice(start, start + _AT_ONCE)) for start in range(0, len(rows.known), _AT_ONCE)]


def _length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(1, keepdim=True).sqrt()


def _whitening(rows: Tensor) -> tuple[Tensor, Tensor]:
    mean, spread = rows.mean(0), rows.std(0) + _LEAST_SPREAD
    standard = ((rows - mean) / spread).double()
    variances, directions = torch.linalg.eigh(standard.T @ standard / len(rows))
    return mean, (directions * (variances.relu() + 0.002).rsqrt()).float() / spread[:, None]
