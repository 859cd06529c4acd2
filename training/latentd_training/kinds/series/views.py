"""Terms that measure how far some view of a window lies from the nearest of a few hundred centres."""

from __future__ import annotations

from collections.abc import Sequence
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


class NearestCentres(nn.Module):
    """Views that have equally many bins, computed side by side. No centre is a training window."""

    def __init__(self, views: Sequence[View], layout: Layout, windows: Sequence[Tensor]) -> None:
        """Each view is fitted to its own `windows`, which are in random order."""
        super().__init__()
        self.count, self.bins, self.readings = len(views), bins_of(views[0], layout), layout.readings
        self.weights = torch.cat([_weights(view, layout) for view in views])
        self.normalised = torch.tensor([float(view.normalised) for view in views])[:, None, None]
        self.has_normalised, self.has_relative = (
            any(getattr(v, trait) for v in views) for trait in ("normalised", "relative")
        )
        few = layout.readings <= 2
        centres = max(1, min(384 if few else 128, min(map(len, windows)) // _WINDOWS_PER_CENTRE))
        fitted = [
            _fit(view, (_weights(view, layout) @ own[:_MOST_CLUSTERED]).flatten(1), centres, 32 if few else 16)
            for view, own in zip(views, windows, strict=True)
        ]
        self.least_sizes, self.directions, self.keys, self.shifts, self.centres, self.radii = map(
            torch.stack, zip(*fitted, strict=True)
        )
        self.firsts = torch.arange(self.count)[:, None] * centres

    def forward(self, by_bin: Tensor) -> Tensor:
        """From [bins, rows x readings] to [views, rows]."""
        points = (self.weights @ by_bin).reshape(self.count, self.bins, -1, self.readings)
        points = points.transpose(1, 2).reshape(self.count, -1, self.bins * self.readings)
        if self.has_normalised:
            points = points / ((points * points).sum(2, keepdim=True).sqrt() * self.normalised + self.least_sizes)
        # Each point ends in a 1, which picks up the keys' squared lengths. A bias would be copied for every row.
        nearest = ((points @ self.directions + self.shifts) @ self.keys).argmin(2) + self.firsts
        gaps = points - self.centres.flatten(0, 1)[nearest]  # the product above loses digits, so it only chooses
        distances: Tensor = (gaps * gaps).sum(2).sqrt()
        return distances / self.radii.flatten()[nearest] if self.has_relative else distances


def bins_of(view: View, layout: Layout) -> int:
    return 1 if view.span is None else layout.bins[view.span]


def _weights(view: View, layout: Layout) -> Tensor:
    """From all of a window's bins to the view's."""
    count, first = bins_of(view, layout), sum(layout.bins[: view.span or 0])
    weights = (torch.eye(count) - view.centred / count) * (fading(count)[:, None] if view.fading else 1)
    return F.pad(weights, (first, sum(layout.bins) - first - count))


def _fit(view: View, points: Tensor, count: int, most_directions: int) -> tuple[Tensor, ...]:
    least_size = torch.ones(1, 1)
    if view.normalised:
        least_size *= 0.1 * points.norm(dim=1).mean() + 1e-4
        points = points / (points.norm(dim=1, keepdim=True) + least_size)
    # The search is in the main directions alone, which is far cheaper and finds nearly the same centre.
    mean, directions = points.mean(0), torch.eye(points.shape[1])
    if len(directions) >= most_directions:
        directions = torch.svd_lowrank(points[:3000] - mean, most_directions + 8)[2][:, : most_directions - 1]
        directions = F.pad(directions, (0, most_directions - 1 - directions.shape[1]))
    centres, radii = _cluster(points, (points - mean) @ directions, count)
    keys = (centres - mean) @ directions
    shift = F.pad(-mean @ directions, (0, 1), value=1.0)[None]
    keys = torch.cat([-2 * keys.T, keys.square().sum(1)[None]])
    return (
        least_size,
        F.pad(directions, (0, 1)),
        keys,
        shift,
        centres,
        radii if view.relative else torch.ones_like(radii),
    )


def _cluster(points: Tensor, rough: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """k-means that gives rare windows centres too, and each centre's radius. `points` are in random order."""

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
