"""A small classifier of patches, which learns good ones against made-up flaws and confirmed defects."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WIDTH = 128
_FLAWED, _GOOD, _HARD = 64, 256, 96  # patches in a step; the hard ones are among the good
_ROUNDS = 4
_NOISE = 0.6  # around each flaw, so that it stands for others that are like it
_RATE = 0.003


def fit_critic(good: Tensor, flawed: Tensor, weights: Tensor, steps: int) -> nn.Module:
    """It gives the log-odds of a flaw. `weights` say how often each of `flawed` is drawn."""
    critic = nn.Sequential(nn.Linear(good.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))
    if not len(flawed):
        nn.init.zeros_(critic.get_parameter("2.weight"))
        return critic.requires_grad_(False)
    optimiser = torch.optim.AdamW(critic.parameters(), _RATE, weight_decay=0.1, fused=True)
    wanted, each = torch.cat([torch.ones(_FLAWED), torch.zeros(_GOOD)]), steps // _ROUNDS
    for stage in range(_ROUNDS):
        bad = torch.multinomial(weights, each * _FLAWED, True).view(each, -1)
        fine = torch.randint(len(good), (each, _GOOD))
        if stage:  # the good patches that it takes for flaws
            fine[:, :_HARD] = torch.multinomial(critic(good)[:, 0].sigmoid() + 1e-9, each * _HARD, True).view(each, -1)
        for step in range(each):
            optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - (stage + step / each) / _ROUNDS))
            batch = torch.cat([flawed[bad[step]] + _NOISE * torch.randn(_FLAWED, good.shape[1]), good[fine[step]]])
            with torch.enable_grad():
                optimiser.zero_grad()
                torch.autograd.backward(F.binary_cross_entropy_with_logits(critic(batch)[:, 0], wanted))
            optimiser.step()
    return critic.requires_grad_(False)
