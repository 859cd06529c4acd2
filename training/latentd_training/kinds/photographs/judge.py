"""From an image's patch features to their heat. It is quick to fit, so it can be cross-fitted."""

from __future__ import annotations

from typing import NamedTuple

import torch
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
_PLACE_IMAGES, _PRIOR_IMAGES = 64, 10


class Seen(NamedTuple):
    """What is known of each patch of some images."""

    features: Tensor  # [images, patches, values]
    spots: Tensor  # [images, patches]: the spotter's log-odds, over the usual

    def only(self, images: Tensor) -> Seen:
        return Seen(self.features[images], self.spots[images])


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
            heat = self(seen.only(image))[0].flatten()
            pardoned.append(seen.features[image, heat.topk(min(_PARDONED_PATCHES, each)).indices])
        self.pardons = torch.cat(pardoned)

    def forward(self, seen: Seen) -> tuple[Tensor, Tensor]:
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
