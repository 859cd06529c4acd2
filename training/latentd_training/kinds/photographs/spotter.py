"""Two tiny convolutional networks that learn made-up flaws in the pixels themselves.

A backbone makes nearly as much of a faint stain as of a hole. These tell the two apart by their contrast."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_runtime.progress import progress
from latentd_training.kinds.photographs.critic import usual_odds
from latentd_training.kinds.photographs.flaws import VISIBLE, View, changes, some_of, uniform
from latentd_training.kinds.photographs.shapes import SIDE, shapes

_LAYERS = ((8, 2), (16, 2), (24, 2), (24, 1), (24, 1))  # channels and stride
_CELL = 8  # pixels for each output
_SMALL, _REGIONS = 24, 8  # crops in a step
_FEWEST_STEPS, _MOST_STEPS, _EPOCHS = 60, 1200, 20
_RATE = 0.01
_POOL_IMAGES, _POOL_STEPS = 32, 16
_FLIPS: tuple[list[int], ...] = ([], [2], [3], [2, 3])


class _Member(nn.Module):
    def __init__(self, channels: int, grid: tuple[int, int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for width, stride in _LAYERS:
            convolution = nn.Conv2d(channels, width, 2 + stride, stride, 1, bias=False)
            layers, channels = [*layers, convolution, nn.BatchNorm2d(width), nn.ReLU()], width
        self.layers, self._grid = nn.Sequential(*layers, nn.Conv2d(channels, 1, 1)), grid
        self.usual = torch.zeros(grid[0] * grid[1])

    def forward(self, images: Tensor) -> Tensor:
        """[N, patches]: the log-odds of a flaw, over what is usual there."""
        odds: Tensor = self.layers(_large_enough(images) - 1)
        for axis, patches in enumerate(self._grid, 2):
            # By index, as ONNX Runtime's resizing rounds differently from PyTorch's.
            cells = int(odds.shape[axis])
            each = math.ceil(cells / patches)
            odds = odds.index_select(axis, (2 * torch.arange(each * patches) + 1) * cells // (2 * each * patches))
            odds = F.max_pool2d(odds, (each, 1) if axis == 2 else (1, each))
        return odds.flatten(1) - self.usual


class Spotter(nn.Module):
    def __init__(self, view: View, halves: Sequence[Tensor], grid: tuple[int, int], effort: float) -> None:
        """Each member learns from one half of the images, and so can judge the other half as new."""
        super().__init__()
        self.members = nn.ModuleList()
        with progress("learning flaws") as report:
            for index, images in enumerate(halves):
                member = _Member(view(images[:1]).shape[1], grid)
                for done in _train(member.layers, view, images, effort):
                    report((index + done) / len(halves), "")
                self.members.append(member.eval().requires_grad_(False))
                member.usual = usual_odds(member(_pool(view, images)))

    def forward(self, images: Tensor) -> Tensor:
        first, second = (member(images) for member in self.members)
        return torch.add(first, second) / 2


def _large_enough(images: Tensor) -> Tensor:
    below, right = (max(0, _CELL - int(side)) for side in images.shape[2:])
    return F.pad(images, (0, right, 0, below), value=1.0) if below or right else images


def _pool(view: View, images: Tensor) -> Tensor:
    return _large_enough(view(images[torch.randperm(len(images))[:_POOL_IMAGES]]))


def _train(network: nn.Module, view: View, images: Tensor, effort: float) -> Iterator[float]:
    """Yields the share that is done, now and then."""
    crops = len(images) * view(images[:1])[0, 0].numel() / SIDE**2
    steps = max(round(effort * min(_EPOCHS * crops / (_SMALL + _REGIONS), _MOST_STEPS)), _FEWEST_STEPS)
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=0.05, fused=True)
    for step in range(steps):
        if step % _POOL_STEPS == 0:
            pool = _pool(view, images)
            yield step / steps
        flawed, wanted, weights = _examples(_crops(pool, _SMALL + _REGIONS).flip(_FLIPS[step % 4]))
        optimiser.param_groups[0]["lr"] = _RATE * min(1, (step + 1) / 30, 2 * (1 - step / steps))
        with torch.enable_grad():
            optimiser.zero_grad()
            odds = network((flawed - 1).to(memory_format=torch.channels_last))
            torch.autograd.backward(F.binary_cross_entropy_with_logits(odds, wanted, weights))
        optimiser.step()


def _crops(images: Tensor, count: int) -> Tensor:
    """An edge of the image is in more crops than chance would put it in, since few crops can hold it."""
    height, width = (min(SIDE, side) for side in images.shape[2:])
    top, left = (
        torch.randint(-SIDE // 4, spare + SIDE // 4 + 1, (count,)).clamp(0, spare)
        for spare in (images.shape[2] - height, images.shape[3] - width)
    )
    crops = images.unfold(2, height, 1).unfold(3, width, 1)[torch.randint(len(images), (count,)), :, top, left]
    return crops * uniform(count, -0.2, 0.2).exp()


def _examples(crops: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The crops with a flaw each, and by cell whether it shows, and how much that counts."""
    masks = torch.cat([some_of(bank, count) for bank, count in zip(shapes(), (_SMALL, _REGIONS), strict=True)])
    masks = masks[:, :, : crops.shape[2], : crops.shape[3]]
    donors, kinds = crops.roll(1, 0), ((slice(_SMALL), False), (slice(_SMALL, None), True))
    change = torch.cat([changes(crops[some], donors[some], masks[some], are_regions) for some, are_regions in kinds])
    shows = F.avg_pool2d((change.abs().mean(1, True) > VISIBLE).float(), _CELL) > 0.03
    is_clear = F.max_pool2d(F.avg_pool2d(masks, _CELL), 3, 1, 1) < 0.01
    weights = torch.where(shows, 2 * shows.sum((2, 3), True).clamp(min=1).rsqrt(), is_clear)
    return crops + change, shows.float(), weights
