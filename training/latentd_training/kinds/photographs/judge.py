"""From an image's patch features to its heat map and its score. It is quick to fit, so it can be cross-fitted."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_training.kinds.photographs.centres import fit_centres
from latentd_training.kinds.photographs.critic import fit_critic

_SAMPLED_PATCHES = 60_000
_CRITIC_WEIGHT = 0.055
_PARDONED_PATCHES = 3
_WORST_SHARE = 0.008
_PLACE_IMAGES, _PRIOR_IMAGES = 64, 10
_SURROUNDINGS, _MEDIAN = 0.3, 0.5  # how much of each is taken off


class Flawed(NamedTuple):
    patches: Tensor
    weights: Tensor
    owners: Tensor  # the image that each was made from or found on

    def only(self, kept: Tensor) -> Flawed:
        return Flawed(*(part[kept] for part in self))


class Judge(nn.Module):
    def __init__(self, features: Tensor, good: Tensor, vouched: Tensor, flawed: Flawed, grid: tuple[int, int]) -> None:
        """`features` are [images, patches, values]. It samples the images `good`, the `vouched` ones first."""
        super().__init__()
        self.grid, each = grid, features.shape[1]
        places = good[:, None] * each + torch.arange(each)
        first = torch.rand(places.shape) + vouched[good, None] * 0.9
        places = places.flatten()[first.flatten().argsort(descending=True)[:_SAMPLED_PATCHES]]
        patches = features.flatten(0, 1)[places[torch.randperm(len(places))]].float()
        self.centres = fit_centres(patches)
        for image in good[vouched[good]]:  # what made a rejected alarm is rare, and might get no centre of its own
            own = features[image]
            strangest = own[self.centres(own).topk(min(_PARDONED_PATCHES, each)).indices]
            self.centres.centres = torch.cat([self.centres.centres, strangest])
        self.critic = fit_critic(patches, flawed.patches, flawed.weights, steps=min(max(2 * each, 40), 400))
        # Some places, such as a part's edge, are always harder. With few images, the places are treated more alike.
        some = features[good[torch.randperm(len(good))[:_PLACE_IMAGES]]].float()
        novelty = self.centres(some.flatten(0, 1)).reshape(len(some), each)
        self.usual = (novelty.sum(0) + _PRIOR_IMAGES * novelty.mean()) / (len(some) + _PRIOR_IMAGES)
        self.usual_odds = float(self.critic(patches[:4096]).median())

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Takes whole images' patches, one after another. Scores are logarithms, which keeps their tail light."""
        each = len(self.usual)
        novelty = (self.centres(patches).reshape(-1, each) / self.usual).log()
        odds = self.critic(patches).reshape(-1, each) - self.usual_odds
        heat = (novelty + _CRITIC_WEIGHT * odds).reshape(-1, 1, *self.grid)
        # Against its surroundings and against the image's median: a new lot or lighting warms all patches alike.
        around = F.avg_pool2d(heat, 5, 1, 2, count_include_pad=False)
        upper_half = (heat - _SURROUNDINGS * around).flatten(1).topk(each // 2 + 1).values
        worst = upper_half[:, : max(1, round(_WORST_SHARE * each))].mean(1)
        # On the map the surroundings count for a patch, so that a large faint defect shows whole.
        return worst - _MEDIAN * upper_half[:, -1], (heat + around)[:, 0].clamp(max=20).exp()

    def of(self, features: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self(features[some].flatten(0, 1).float()) for some in images.split(8)]
        return torch.cat([scores for scores, _ in parts]), torch.cat([heat for _, heat in parts])
