"""Whole rows from noise, in one run of a graph."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_runtime.kinds.table.guessing.layout import Layout
from latentd_runtime.kinds.table.guessing.odds import LOG_SCALES
from latentd_training.kinds.table.guessing.network import LARGEST_LOGIT, Network

_MOST_SPIKES, _NARROWEST_SPIKE = 48, 0.02


class Drawing(nn.Module):
    """A network that looks back only, cut up by column. Each unit is computed once, as soon as its columns are drawn,
    so a row costs one pass and not one for each column. Rows lie along the last axis, where they vectorise."""

    def __init__(self, network: Network, layout: Layout, order: list[int]) -> None:
        super().__init__()
        self._order, self._numbers = order, np.flatnonzero(layout.is_number).tolist()
        self.steps = nn.ModuleList(_Step(network, layout, column, place) for place, column in enumerate(order))

    def forward(self, noise: Tensor, given: Tensor) -> tuple[Tensor]:
        """`noise` is [rows, columns, 3], and uniform. `given` is the first column's option, counted from 1, or 0.
        The rows come as the guesser takes them."""
        draws = noise.flatten(1).T.split(1)
        seen: list[Tensor] = []  # the features so far, and then each layer's units
        options, ranks = {}, {}
        for place, (column, step) in enumerate(zip(self._order, self.steps, strict=True)):
            own = draws[3 * column : 3 * column + 3]
            options[column], ranks[column], seen = step(own, None if place else given.T, seen)
        cells = [options[column] for column in sorted(options)] + [ranks[column] for column in self._numbers]
        return (torch.cat(cells).T,)


class _Step(nn.Module):
    def __init__(self, network: Network, layout: Layout, column: int, place: int) -> None:
        super().__init__()
        assert network.direct is not None
        inputs, units, outputs = network.places
        by_place = inputs.argsort(stable=True)
        earlier, known, own = by_place[inputs[by_place] < place], by_place[inputs[by_place] <= place], outputs == place
        self._bias, self._direct = network.head.bias[own, None], network.direct.weight[own][:, earlier]
        self._head = network.head.weight[own][:, units < place]
        is_new, sources = units == place, [known, *[units <= place] * (len(network.layers) - 1)]
        self._layers = [
            (layer.get_parameter("weight")[is_new][:, source], layer.get_parameter("bias")[is_new, None])
            for layer, source in zip(network.layers, sources, strict=True)
        ]
        self._levels = torch.arange(1.0, layout.option_counts[column] + 1)[:, None]
        self._components, self._ramps = network.components * bool(layout.is_number[column]), network.ramps
        if self._components:
            self._range = [float(end[0]) for end in layout.rank_range(np.array([column]))]
            starts, ends = torch.from_numpy(layout.listed_stretches(column)).float()
            widest = (ends - starts).argsort(descending=True)[:_MOST_SPIKES]
            widest = widest[(ends - starts)[widest] > _NARROWEST_SPIKE]
            self._starts, self._ends = starts[widest, None], ends[widest, None]

    def forward(
        self, noise: tuple[Tensor, ...], given: Tensor | None, seen: list[Tensor]
    ) -> tuple[Tensor, Tensor | None, list[Tensor]]:
        output = self._bias + (self._direct @ seen[0] if seen else 0 * noise[0])
        if self._head.shape[1]:
            output = output + self._head @ seen[-1]
        logits, *mixture = output.split([len(self._levels), *[self._components] * 3 * bool(self._components)])
        option = _chosen(logits, noise[0]) + 1
        if given is not None:
            option = torch.where(given > 0, given, option)
        parts, rank = [(option == self._levels).float()], None
        if mixture:
            rank = self._rank(mixture, noise[1], noise[2])
            shown = self._as_shown(rank) * parts[0][:1]
            parts += [shown, self._ramps(shown.T).T] if len(self._ramps.slopes) else [shown]
        return option, rank, self._grown(seen, parts)

    def _rank(self, mixture: list[Tensor], which: Tensor, where: Tensor) -> Tensor:
        weights, means, scales = mixture
        is_chosen = (_chosen(weights, which) == torch.arange(float(self._components))[:, None]).float()
        mean, scale = (means * is_chosen).sum(0, True), (scales * is_chosen).sum(0, True).clamp(*LOG_SCALES).exp()
        least, most = (((end - mean) / scale).sigmoid() for end in self._range)
        share = (least + where * (most - least)).clamp(1e-7, 1 - 1e-7)
        rank: Tensor = mean + scale * (share / (1 - share)).log()
        return rank

    def _as_shown(self, rank: Tensor) -> Tensor:
        """In training, a common value always came as the middle of its ranks."""
        rank = rank.clamp(*self._range)
        if not len(self._starts):
            return rank
        is_inside = ((rank >= self._starts) & (rank <= self._ends)).float()
        return torch.add(rank * (1 - is_inside.sum(0, True)), ((self._starts + self._ends).T / 2) @ is_inside)

    def _grown(self, seen: list[Tensor], features: list[Tensor]) -> list[Tensor]:
        grown, new = [torch.cat(seen[:1] + features)], None
        if not len(self._layers[0][0]):
            return grown + seen[1:]
        for depth, (weight, bias) in enumerate(self._layers, 1):
            units = F.silu(weight @ grown[-1] + bias)
            new = units if new is None else new + units
            grown.append(torch.cat([*seen[depth : depth + 1], new]))
        return grown


def _chosen(logits: Tensor, uniform: Tensor) -> Tensor:
    bounds = logits.clamp(-LARGEST_LOGIT, LARGEST_LOGIT).exp().cumsum(0)
    return (bounds[:-1] <= uniform * bounds[-1:]).float().sum(0, True) if len(logits) > 1 else 0 * uniform
