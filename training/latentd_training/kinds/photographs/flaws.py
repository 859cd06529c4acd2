"""Made-up flaws on good images: darker, lighter, or of another colour or texture.

Images are [N, C, H, W], and scaled to a mean of 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from latentd_runtime.progress import progress
from latentd_training.kinds.photographs.shapes import SIDE, shapes

View: TypeAlias = Callable[[Tensor], Tensor]  # from indexes to images

VISIBLE = 0.1  # a fainter change is not taught as a flaw
_FLAWED_IMAGES, _AT_ONCE = 300, 20
_SMALL_FLAWS = 4  # for each image, at most
_KEPT_PATCHES = 48  # of each image


class Flawed(NamedTuple):
    """Patches that show a made-up flaw, and for each of them:"""

    patches: Tensor
    unflawed: Tensor  # the same patch without it
    beside: Tensor  # a sound patch of the same image, which the backbone's attention has touched too
    weights: Tensor
    owners: Tensor  # the image that it was made from

    def only(self, kept: Tensor) -> Flawed:
        return Flawed(*(part[kept] for part in self))


def uniform(count: int, low: float = 0.0, high: float = 1.0) -> Tensor:
    """One number for each image."""
    return torch.empty(count, 1, 1, 1).uniform_(low, high)


def some_of(masks: Tensor, count: int) -> Tensor:
    return masks[torch.randint(len(masks), (count,))]


def changes(images: Tensor, donors: Tensor, masks: Tensor, are_regions: bool) -> Tensor:
    """What a flaw in each mask adds. A small flaw needs more contrast than a large one to be a flaw."""
    count = len(images)
    donors = donors * images.mean((2, 3), True) / (donors.mean((2, 3), True) + 0.02)
    filling = torch.where(uniform(count) < 0.5, images, donors)
    if are_regions:
        smooth = F.avg_pool2d(filling, 5, 1, 2, count_include_pad=False)
        filling, strength = smooth.lerp(filling, uniform(count, -1.2, 1).exp()), uniform(count, -0.45, 0.45)
    else:
        strength = uniform(count, 0.3, 1.2) * torch.where(uniform(count) < 0.8, -1, 1)
    if images.shape[1] == 3:
        strength = strength + 0.25 * torch.randn(count, 3, 1, 1) * (uniform(count) < 0.3)
    return masks * (filling * strength.exp() - images)


def _scattered(count: int, height: int, width: int) -> Tensor:
    """A small shape for each image, anywhere on it and as likely at an edge."""
    masks = torch.zeros(count, 1, height + SIDE, width + SIDE)
    for mask, shape in zip(masks, some_of(shapes()[0], count), strict=True):
        top, left = (int(torch.randint(side + 1, ())) for side in (height, width))
        mask[:, top : top + SIDE, left : left + SIDE] = shape
    return masks[:, :, SIDE // 2 : -SIDE // 2, SIDE // 2 : -SIDE // 2]


def with_flaws(images: Tensor, donors: Tensor, stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """The flawed images, and by patch: how much it teaches, and whether no flaw is near."""
    count, _, height, width = images.shape
    masks = (F.interpolate(some_of(shapes()[1], count), (height, width), mode="bilinear") - 0.5) * uniform(count, 1, 4)
    masks = (masks + 0.5).clamp(0, 1)
    masks *= (uniform(count) < 0.6) & (masks.mean((2, 3), True) < 0.5)
    change = changes(images, donors, masks, are_regions=True)
    shows = change.abs().mean((1, 2, 3), True) > 0.3 * VISIBLE * masks.mean((2, 3), True)
    images, touched = images + change, masks
    large, small = (F.avg_pool2d(masks, stride) > 0.3) & shows, torch.tensor(False)
    for _ in range(_SMALL_FLAWS):
        masks = _scattered(count, height, width) * (uniform(count) < 0.75)
        change = changes(images, donors, masks, are_regions=False)
        small = small | (F.avg_pool2d((change.abs().mean(1, True) > VISIBLE).float(), stride) > 0.025)
        images, touched = images + change, touched + masks
    # A large flaw has many patches, and would drown the small ones.
    weights = sum(marks / marks.sum((2, 3), True).clamp(min=1).sqrt() for marks in (small, large & ~small))
    return (
        images,
        torch.as_tensor(weights).flatten(1),
        F.max_pool2d(touched, 3 * stride, stride, stride).flatten(1) == 0,
    )


def made_up(view: View, features: Tensor, stride: int, describe: Callable[[Tensor], Tensor]) -> Flawed:
    """`features` are what `describe` makes of the images."""
    found: list[Flawed] = []
    count = min(_FLAWED_IMAGES, 10 * len(features))
    with progress("making up flaws") as report:
        for owners in torch.linspace(0, len(features) - 1, count).long().split(_AT_ONCE):
            report(len(found) * _AT_ONCE / count, f"{len(found) * _AT_ONCE} of {count} images")
            images, weights, is_sound = with_flaws(
                view(owners), view(torch.randint(len(features), owners.shape)), stride
            )
            described = describe(images)
            kept = (weights * _KEPT_PATCHES / weights.sum(1, True).clamp(min=1e-9)).clamp(max=1)
            which, places = (torch.rand(kept.shape) < kept).nonzero().T
            unflawed = features[owners[which], places]
            others = torch.multinomial(is_sound[which] + 1e-9, 1)[:, 0]
            beside = torch.where(is_sound[which, others, None], described[which, others], unflawed)
            found.append(
                Flawed(described[which, places], unflawed, beside, (weights / kept)[which, places], owners[which])
            )
    return Flawed(*map(torch.cat, zip(*found, strict=True)))
