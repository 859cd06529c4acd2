"""Training one network, on rows whose cells are hidden at random or by the drawing order."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from latentd_training.kinds.table.guessing.network import Network
from latentd_training.kinds.table.guessing.optimiser import Soap
from latentd_training.kinds.table.guessing.plans import Plan

_AS_WHILE_DRAWING = 0.15  # the share of rows that are hidden as a sample with given values is
_DAMPING = 0.35
_AVERAGING = 12.0  # the weights that are kept are a mean over about the last twelfth of the steps
_CHECKS = 10
_LEAST_STEPS_PER_CHECK = 20
_MOST_CHECKED_CELLS = 2**16


class Examples(NamedTuple):
    """In random order, but for the last `held_out`, which say when a network is at its best."""

    cells: Tensor  # the network's input with nothing hidden
    stretches: Tensor  # [rows, 2, numbers]: where each number starts and ends among the ranks
    held_out: int
    places: Tensor  # each column's, in the drawing order


def _hidden(count: int, places: Tensor) -> Tensor:
    """Mostly a few cells, as in a row with gaps, and always one."""
    asked, chance, noise = torch.randint(len(places), (count, 1)), torch.rand(count, 1), torch.rand(count, len(places))
    while_drawing = (places >= asked) & (noise > 0.3 * chance)
    in_order = torch.rand(count, 1) < _AS_WHILE_DRAWING
    return torch.where(in_order, while_drawing, noise < 0.05 + 0.6 * chance.square()) | (places == asked)


def train_network(network: Network, plan: Plan, examples: Examples) -> Iterator[float]:
    """Yields the share that is done, now and then."""

    def hidden_for(count: int) -> Tensor | None:
        return None if network.masks else _hidden(count, examples.places)

    def losses(network: Network, rows: Tensor, hidden: Tensor | None, damping: float) -> Tensor:
        cells, stretches = examples.cells[rows], examples.stretches[rows]
        if hidden is None:
            return network.nll(network(cells)[0], cells, stretches).sum(0)
        nats = network.nll(network(network.hiding(cells, hidden))[0], cells, stretches, damping)
        return (nats * hidden.T).sum(0) / hidden.sum(1).sqrt()

    count, optimiser = len(examples.cells) - examples.held_out, Soap(network, plan.weight_decay, network.masks)
    checked = max(16, min(4 * plan.batch_size, _MOST_CHECKED_CELLS // len(examples.places)))
    trial = count + torch.arange(checked) % examples.held_out, hidden_for(checked)
    averaged = copy.deepcopy(network).requires_grad_(False)
    best, kept = losses(averaged, *trial, 0), copy.deepcopy(network.state_dict())
    for step in range(plan.steps):
        done = (step + 0.5) / plan.steps
        rows = torch.arange(step * plan.batch_size, (step + 1) * plan.batch_size) % count
        loss = losses(network, rows, hidden_for(len(rows)), _DAMPING).mean()
        optimiser.step(loss, plan.learning_rate * min(1, done / 0.05, (1 - done) / 0.7))
        for mean, weight in zip(averaged.parameters(), network.parameters(), strict=True):
            mean.lerp_(weight.detach(), min(1, _AVERAGING / (step + 1)))
        if (plan.steps - 1 - step) % max(_LEAST_STEPS_PER_CHECK, plan.steps // _CHECKS) == 0:
            worse = (now := losses(averaged, *trial, 0)) - best
            # A later network wins unless it is worse by more than chance.
            if worse.mean() < worse.std() / min(checked, examples.held_out) ** 0.5:
                best, kept = now if worse.mean() < 0 else best, copy.deepcopy(averaged.state_dict())
            yield done
    network.load_state_dict(kept)
    network.requires_grad_(False)
