"""From an image's patch features to its heat map and its score. It is quick to fit, so it can be cross-fitted."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_training.kinds.photographs.arrangement import Arrangement
from latentd_training.kinds.photographs.centres import fit_centres
from latentd_training.kinds.photographs.critic import fit_critic, usual_odds
from latentd_training.kinds.photographs.flaws import Flawed

_SAMPLED_PATCHES = 60_000
_MOST_STEPS = 900
ODDS_WEIGHT = 0.09
_PARDONED_PATCHES = 4
_LIKENESS_WEIGHT, _LIKENESS_REACH = 1.5, 0.3  # of a patch to a confirmed defect
_WORST_SHARE = 0.008
_PLACE_IMAGES, _PRIOR_IMAGES = 64, 10
_BROAD_GAIN = 2.0
_SURROUNDINGS, _MEDIAN = 0.3, 0.5  # how much of each is taken off


class Seen(NamedTuple):
    """What is known of each patch of some images."""

    features: Tensor  # [images, patches, values]
    spots: Tensor  # [images, patches]: the spotter's log-odds, over the usual

    def only(self, images: Tensor) -> Seen:
        return Seen(self.features[images], self.spots[images])


def _around(heat: Tensor) -> Tensor:
    return F.avg_pool2d(heat, 5, 1, 2, count_include_pad=False)


def standing_out(heat: Tensor) -> Tensor:
    """The worst patches against their surroundings and the image's median, since a new lot or lighting warms all
    patches alike. Heat is a logarithm, which keeps the score's tail light."""
    each = int(heat.shape[2]) * int(heat.shape[3])
    upper_half = (heat - _SURROUNDINGS * _around(heat)).flatten(1).topk(each // 2 + 1).values
    return upper_half[:, : max(1, round(_WORST_SHARE * each))].mean(1) - _MEDIAN * upper_half[:, -1]


class Judge(nn.Module):
    def __init__(
        self, seen: Seen, good: Tensor, vouched: Tensor, flawed: Flawed, defects: Tensor, grid: tuple[int, int]
    ) -> None:
        """It samples the images `good`, the `vouched` ones first. `defects` are patches of confirmed ones."""
        super().__init__()
        self.grid, self.defects, each = grid, defects, seen.features.shape[1]
        places = good[:, None] * each + torch.arange(each)
        first = torch.rand(places.shape) + vouched[good, None] * 0.9
        places = places.flatten()[first.flatten().argsort(descending=True)[:_SAMPLED_PATCHES]]
        patches = seen.features.flatten(0, 1)[places[torch.randperm(len(places))]]
        self.centres = fit_centres(patches)
        self.critic = fit_critic(patches, flawed, steps=min(max(5 * each, 40), _MOST_STEPS))
        # Some places, such as a part's edge, are always harder. With few images, the places are treated more alike.
        images = seen.features[good[torch.randperm(len(good))[:_PLACE_IMAGES]]]
        self.arrangement, some = Arrangement(images, grid), images.flatten(0, 1)
        novelty = self.centres(some).reshape(-1, each)
        self.usual = (novelty.sum(0) + _PRIOR_IMAGES * novelty.mean()) / (len(novelty) + _PRIOR_IMAGES)
        self.usual_odds = usual_odds(self.critic(some).reshape(-1, each))
        # What made a rejected alarm is rare, and might get no centre of its own.
        self.pardons, pardoned = patches[:0], [patches[:0]]
        for image in good[vouched[good]].split(1) if vouched[good].any() else ():
            self.arrangement.allow(seen.features[image])
            heat = self._heat(seen.only(image))[0].flatten()
            pardoned.append(seen.features[image, heat.topk(min(_PARDONED_PATCHES, each)).indices])
        self.pardons = torch.cat(pardoned)

    def _heat(self, seen: Seen) -> tuple[Tensor, Tensor]:
        """Each patch's own heat, and its faint evidence, which tells only where many patches share it."""
        patches, each = seen.features.flatten(0, 1), len(self.usual)
        novelty = self.centres(patches).reshape(-1, each)
        odds = self.critic(patches).reshape(-1, each) - self.usual_odds
        weight: Tensor | float = ODDS_WEIGHT
        if len(self.pardons):
            pardoned = torch.minimum(novelty, self.centres(patches, self.pardons).reshape(-1, each))
            novelty, weight = pardoned, weight * (pardoned / novelty).square()
        new = (novelty / self.usual).log()
        # Only what speaks for a flaw counts, since a wrong or missing piece is like no flaw that was made up.
        heat, faint = new + weight * (odds.relu() + seen.spots.relu()), new + 2 * weight * odds
        heat = heat + self.arrangement(seen.features)
        if len(self.defects):
            nearer = (novelty / self.centres(patches, self.defects).reshape(-1, each)).log()
            heat = heat + _LIKENESS_WEIGHT * (nearer + _LIKENESS_REACH).relu().clamp(max=1)
        return heat.reshape(-1, 1, *self.grid), faint.reshape(-1, 1, *self.grid)

    def forward(self, seen: Seen) -> tuple[Tensor, Tensor]:
        """The score, and the heat map, on which a large faint defect is warm as a whole."""
        heat, faint = self._heat(seen)
        # The broad heat is bounded, so that it never outshines a defect that stands out.
        sharp, broad = heat + _around(heat), 1 + (_BROAD_GAIN * _around(_around(faint))).tanh()
        return standing_out(heat), torch.maximum(sharp, broad)[:, 0].clamp(max=20).exp()

    def of(self, seen: Seen, images: Tensor) -> tuple[Tensor, Tensor]:
        scores, heat = zip(*(self(seen.only(some)) for some in images.split(8)), strict=True)
        return torch.cat(scores), torch.cat(heat)
