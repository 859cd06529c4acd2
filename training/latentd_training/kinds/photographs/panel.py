"""From the judges' heat to an image's score and its heat map."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_training.kinds.photographs.judge import Judge, Seen

_WORST_SHARE = 0.008
_BROAD_GAIN = 2.0
_SURROUNDINGS, _MEDIAN = 0.3, 0.5  # how much of each is taken off


def _around(heat: Tensor) -> Tensor:
    return F.avg_pool2d(heat, 5, 1, 2, count_include_pad=False)


def standing_out(heat: Tensor) -> Tensor:
    """The worst patches against their surroundings and the image's median, since a new lot or lighting warms all
    patches alike. Heat is a logarithm, which keeps the score's tail light."""
    each = int(heat.shape[2]) * int(heat.shape[3])
    upper_half = (heat - _SURROUNDINGS * _around(heat)).flatten(1).topk(each // 2 + 1).values
    return upper_half[:, : max(1, round(_WORST_SHARE * each))].mean(1) - _MEDIAN * upper_half[:, -1]


class Panel(nn.Module):
    """Each patch gets the judges' median heat, so a verdict counts even though one of them was not shown it."""

    def __init__(self, judges: Sequence[Judge]) -> None:
        super().__init__()
        self.judges = nn.ModuleList(judges)

    def forward(self, seen: Seen) -> tuple[Tensor, Tensor]:
        """The score, and the heat map, on which a large faint defect is warm as a whole."""
        heats, faints = (torch.stack(each, 4) for each in zip(*(judge(seen) for judge in self.judges), strict=True))
        heat, faint = heats.topk(len(self.judges) // 2 + 1).values[..., -1], faints.mean(4)
        # The broad heat is bounded, so that it never outshines a defect that stands out.
        sharp, broad = heat + _around(heat), 1 + (_BROAD_GAIN * _around(_around(faint))).tanh()
        return standing_out(heat), torch.maximum(sharp, broad)[:, 0].clamp(max=20).exp()

    def of(self, seen: Seen, images: Tensor) -> tuple[Tensor, Tensor]:
        scores, heat = zip(*(self(seen.only(some)) for some in images.split(8)), strict=True)
        return torch.cat(scores), torch.cat(heat)
