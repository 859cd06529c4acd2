"""Terms that measure how far some view of a window lies from the nearest of a few hundred centres."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_runtime.kinds.series.layout import Layout

_WINDOWS_PER_CENTRE = 3
_MOST_CLUSTERED = 8000
_NEIGHBOURS = 16


class View(NamedTuple):
    span: int | None  # an index into `Layout.spans`; None for the row alone
    fading: bool = False  # older bins count for less, so that a fault shows soon and is forgotten soon
    centred: bool = False  # each reading less its own mean
    normalised: bool = False  # and all of them to one size
    relative: bool = False  # to how far apart normal windows lie around that centre


VIEWS = {
    "row": View(None),
    "short window": View(0, fading=True),
    "short swing": View(0, fading=True, centred=True),
    "quarter window": View(1, fading=True),
    "quarter shape": View(1, centred=True, normalised=True, relative=True),
    "half swing": View(2, fading=True, centred=True),
    "half shape": View(2, centred=True, normalised=True),
    "whole window": View(3, fading=True),
    "whole shape": View(3, centred=True, normalised=True),
    "whole course": View(3, relative=True),
}


def fading(bins: int) -> Tensor:
    return torch.linspace(1, 0.1, bins)


class NearestCentre(nn.Module):
    """Takes windows as [rows, readings, bins]. No centre is a training window."""

    def __init__(self, view: View, layout: Layout, windows: Tensor) -> None:
        super().__init__()
        self.view, count = view, 1 if view.span is None else layout.bins[view.span]
        first = sum(layout.bins[: view.span or 0])
        weights = (torch.eye(count) - view.centred / count) * (fading(count) if view.fading else 1)
        self.weights = F.pad(weights, (0, 0, first, windows.shape[2] - first - count))
        self.width, self.least_size = count * layout.readings, 0.0
        windows = windows[:_MOST_CLUSTERED]
        if view.normalised:
            self.least_size = 0.1 * float((windows @ self.weights).flatten(1).norm(dim=1).mean()) + 1e-4
        points = self._points(windows)
        # The search is in the main directions alone, which is far cheaper and finds nearly the same centre.
        self.mean, self.directions = points.mean(0), None
        rough, directions = points - self.mean, 32 if layout.readings <= 2 else 16
        if self.width > directions:
            self.directions = torch.svd_lowrank(rough[:3000], directions + 8)[2][:, :directions].contiguous()
            rough = rough @ self.directions
        self.centres, self.radii = _cluster(points, rough, 384 if layout.readings <= 2 else 128)
        keys = self.centres - self.mean if self.directions is None else (self.centres - self.mean) @ self.directions
        self.keys, self.lengths = -2 * keys.T.contiguous(), keys.square().sum(1)

    def _points(self, windows: Tensor) -> Tensor:
        points = (windows @ self.weights).reshape(-1, self.width)
        if self.view.normalised:
            points = points / ((points * points).sum(1, keepdim=True).sqrt() + self.least_size)
        return points

    def forward(self, windows: Tensor) -> Tensor:
        points = self._points(windows)
        rough = points - self.mean if self.directions is None else (points - self.mean) @ self.directions
        nearest = torch.addmm(self.lengths, rough, self.keys).argmin(1)
        gaps = points - self.centres[nearest]  # the product above loses digits, so it only chooses
        distance = (gaps * gaps).sum(1, keepdim=True).sqrt()
        return distance / self.radii[nearest] if self.view.relative else distance


def _cluster(points: Tensor, rough: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """k-means that gives rare windows centres too, and each centre's radius. `points` are in random order."""
    count = max(1, min(most, len(points) // _WINDOWS_PER_CENTRE))

    def distances(centres: Tensor) -> Tensor:
        return torch.addmm(centres.square().sum(1), rough, centres.T, alpha=-2)

    def owners_of(centres: Tensor) -> Tensor:
        return torch.from_numpy(distances(centres).numpy().argmin(1))  # far faster than torch's

    seeds = rough[: count - 4 * (count // 8)]
    for _ in range(4 * (count >= 8)):
        far = (rough - seeds[owners_of(seeds)]).square().sum(1).double() + 1e-12
        seeds = torch.cat([seeds, rough[torch.multinomial(far, count // 8)]])
    for _ in range(2):
        owners = owners_of(seeds)
        sizes = torch.bincount(owners, minlength=count)[:, None]
        seeds = torch.where(sizes > 0, torch.zeros_like(seeds).index_add_(0, owners, rough) / sizes.clamp(min=1), seeds)
    centres = torch.zeros(count, points.shape[1]).index_add_(0, owners, points) / sizes.clamp(min=1)
    near = torch.addmm(rough.square().sum(1), seeds, rough.T, alpha=-2).topk(
        min(_NEIGHBOURS, len(rough)), largest=False
    )
    around = points[near.indices]
    centres = torch.where(sizes < _WINDOWS_PER_CENTRE, around[:, :_WINDOWS_PER_CENTRE].mean(1), centres)
    radii = (around - centres[:, None]).square().sum(2).mean(1, keepdim=True).sqrt()
    return centres, radii + radii.mean() / 2 + 1e-4
