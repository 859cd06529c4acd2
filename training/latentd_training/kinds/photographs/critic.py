"""A small classifier of patches, which learns good ones against made-up flaws."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_training.kinds.photographs.flaws import Flawed

_WIDTH = 128
_FLAWED, _GOOD = 64, 128  # patches in a step; each flawed one brings two more good ones
# Each flaw stands for others that are like it: with noise, and partly moved onto another patch.
_NOISE, _MOVED = 0.35, 0.75
_RATE = 0.003


def usual_odds(odds: Tensor) -> Tensor:
    """For each place, from [images, places]. What is always there, such as a drilled hole, may look like a flaw."""
    return odds.quantile(0.25, dim=0).clamp(min=odds.median())


def fit_critic(good: Tensor, flawed: Flawed, steps: int) -> nn.Module:
    """It gives the log-odds of a flaw. It doesn't dwell on the good patches that it takes for flaws, as some are."""
    critic = nn.Sequential(nn.Linear(good.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))
    if not len(flawed.patches):
        nn.init.zeros_(critic.get_parameter("2.weight"))
        return critic.requires_grad_(False)
    optimiser = torch.optim.AdamW(critic.parameters(), _RATE, weight_decay=0.1, fused=True)
    wanted = torch.cat([torch.ones(_FLAWED), torch.zeros(2 * _FLAWED + _GOOD)])
    for step, chosen in enumerate(torch.multinomial(flawed.weights, steps * _FLAWED, True).view(steps, -1)):
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / steps))
        bad, fine = flawed.only(chosen), good[torch.randint(len(good), (_GOOD,))]
        varied = bad.patches + _MOVED * (fine[:_FLAWED] - bad.unflawed) + _NOISE * torch.randn_like(bad.patches)
        with torch.enable_grad():
            optimiser.zero_grad()
            odds = critic(torch.cat([varied, bad.unflawed, bad.beside, fine]))[:, 0]
            torch.autograd.backward(F.binary_cross_entropy_with_logits(odds, wanted))
        optimiser.step()
    return critic.requires_grad_(False)
