"""From the cells that it is shown, the odds of the others."""

from __future__ import annotations

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_runtime.kinds.table.guessing.layout import Layout
from latentd_runtime.kinds.table.guessing.odds import LOG_SCALES
from latentd_training.kinds.table.guessing.plans import Plan

LARGEST_LOGIT = 30.0
_DEPTH = 3
_RAMP_HEIGHT = 0.25
_LOGISTIC_VARIANCE = 3.29  # at a scale of 1
_UNITS_FOR_A_NUMBER = 4.0  # beside 1 for a category


class Ramps:
    """Each rises over one stretch of ranks, so that a network can learn sharp edges. All are 0 for a hidden cell."""

    def __init__(self, count: int) -> None:
        edges = torch.special.ndtri(torch.linspace(0.01, 0.99, count + 1))
        self.slopes = 2 * _RAMP_HEIGHT / edges.diff()
        self._shifts = -(edges[1:] + edges[:-1]) / 2 * self.slopes

    def __call__(self, ranks: Tensor) -> Tensor:
        """From [..., 1] to [..., ramps]."""
        at_rest = self._shifts.clamp(-_RAMP_HEIGHT, _RAMP_HEIGHT)
        ramps: Tensor = (ranks * self.slopes + self._shifts).clamp(-_RAMP_HEIGHT, _RAMP_HEIGHT) - at_rest
        return ramps


class Network(nn.Module):
    """Untrained, it gives each column its own distribution, so that little data can't make it worse than that."""

    def __init__(self, layout: Layout, options: Tensor, plan: Plan) -> None:
        """`options` are the training rows', counted from 1."""
        super().__init__()
        self._columns, self._numbers, self.components = layout.width, layout.numbers, plan.components
        self._starts = torch.from_numpy(layout.option_starts)
        self._owners = torch.from_numpy(np.repeat(np.arange(layout.width), layout.option_counts))
        self._levels = (torch.arange(len(self._owners)) - self._starts[self._owners] + 1).float()
        self._number_columns = torch.from_numpy(np.flatnonzero(layout.is_number))
        self.ramps = Ramps(plan.ramps)

        sizes = [len(self._owners) + self._numbers * (1 + plan.ramps), *[plan.width] * _DEPTH]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        self.head = nn.Linear(plan.width, len(self._owners) + 3 * self.components * self._numbers)
        self.direct: nn.Linear | None = None
        self.masks: list[Tensor] = []
        self.places: list[Tensor] = []  # in the drawing order: of each input, unit and output
        counts = torch.bincount((options.long() - 1 + self._starts)[options > 0], minlength=len(self._owners))
        means = 0.8 * torch.special.ndtri((torch.arange(self.components) + 0.5) / self.components)
        log_scale = ((1 - means.square().mean()) / _LOGISTIC_VARIANCE).log() / 2
        mixture = torch.cat([means * 0, means, means * 0 + log_scale]).repeat(self._numbers)
        with torch.no_grad():
            self.head.weight.zero_()
            self.head.bias.copy_(torch.cat([((counts + 0.01) / len(options)).log(), mixture]))

    @torch.no_grad()
    def look_back_only(self, places: Tensor) -> None:
        """Cuts weights, so that a column's odds depend only on the columns before it, as in MADE (Germain et al.,
        2015). One pass then trains every step of a draw. `places` are the columns' in the drawing order."""
        numbers, width = places[self._number_columns], self.head.in_features
        inputs = torch.cat([places[self._owners], numbers, numbers.repeat_interleave(len(self.ramps.slopes))])
        outputs = torch.cat([places[self._owners], numbers.repeat_interleave(3 * self.components)])[:, None]
        # Each unit sees the columns up to one place, and so serves the next column first.
        shares = torch.ones(len(places)).index_fill(0, numbers, _UNITS_FOR_A_NUMBER)[1:].cumsum(0)
        units = torch.searchsorted(shares, (torch.arange(width) + 0.5) / width * shares[-1:].sum())
        self.places = [inputs, units, outputs[:, 0]]
        self.direct = nn.Linear(len(inputs), len(outputs), bias=False)
        self.direct.weight.zero_()
        inner = [units[:, None] >= units] * (len(self.layers) - 1)
        self.masks = [units[:, None] >= inputs, *inner, outputs > units, outputs > inputs]
        for weight, mask in zip((each for each in self.parameters() if each.ndim == 2), self.masks, strict=True):
            weight.mul_(mask * (mask.shape[1] / mask.sum(1, keepdim=True).clamp(min=1)).sqrt())

    def forward(self, cells: Tensor) -> tuple[Tensor]:
        parts = [(cells.index_select(1, self._owners) == self._levels).float()]
        if self._numbers:
            parts.append(cells[:, self._columns :])
        if self._numbers and len(self.ramps.slopes):
            parts.append(self.ramps(parts[1][:, :, None]).flatten(1))
        features = torch.cat(parts, 1)
        first, *others = self.layers
        hidden = F.silu(first(features))
        for layer in others:
            hidden = hidden + F.silu(layer(hidden))
        return (self.head(hidden) if self.direct is None else self.head(hidden) + self.direct(features),)

    def hiding(self, cells: Tensor, hidden: Tensor) -> Tensor:
        return cells * ~torch.cat([hidden, hidden.index_select(1, self._number_columns)], 1)

    def nll(self, output: Tensor, cells: Tensor, stretches: Tensor, damping: float = 0.0) -> Tensor:
        """[columns, rows]: with rows along the last axis, every step is vectorised.

        The gradient of a number that is easy to guess drowns the others'. With `damping`, each number counts by that
        power of its variance (Seitzer et al., 2022)."""
        output, options = output.T.contiguous(), cells[:, : self._columns].T.long()
        logits, mixtures = output.split([len(self._owners), len(output) - len(self._owners)])
        logits = logits.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
        totals = logits.new_zeros(options.shape).index_add(0, self._owners, logits.exp())
        nats: Tensor = totals.log() - logits.gather(0, (options - 1).clamp(min=0) + self._starts[:, None])
        if not self._numbers:
            return nats
        weights, means, scales = mixtures.view(self._numbers, 3, self.components, -1).unbind(1)
        weights, sharpness = weights.log_softmax(1), (-scales.clamp(*LOG_SCALES)).exp()
        starts, ends = stretches.permute(1, 2, 0).contiguous()[:, :, None]
        low, high = (starts - means) * sharpness, (ends - means) * sharpness
        # The logistic's mass between the two, in a form that holds for narrow stretches and far tails.
        masses = F.logsigmoid(high) + F.logsigmoid(-low) + (1 - ((starts - ends) * sharpness).exp()).log()
        counts = (options[self._number_columns] == 1).float()
        if damping:
            with torch.no_grad():
                squares = (weights.exp() * (means.square() + _LOGISTIC_VARIANCE / sharpness.square())).sum(1)
                counts *= (squares - (weights.exp() * means).sum(1).square()).clamp(1e-3, 1).pow(damping) / 2
        return nats.index_add(0, self._number_columns, (masses + weights).logsumexp(1) * counts, alpha=-1)
