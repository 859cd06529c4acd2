"""A walk through a VAE's layers, for `inspect` and TensorBoard."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from latentd_runtime.manifest import Layer
from latentd_training.vae import FROZEN, Vae

_WEIGHTED = (nn.Linear, nn.Conv2d, nn.ConvTranspose2d)


@torch.no_grad()
def activations(vae: Vae, stored: Tensor) -> dict[str, Tensor]:
    """The output of each layer that has weights, in the order in which they run."""
    outputs: dict[str, Tensor] = {}
    hooks = [
        layer.register_forward_hook(lambda layer, inputs, output, name=name: outputs.update({name: output}))
        for name, layer in vae.named_modules()
        if isinstance(layer, _WEIGHTED)
    ]
    was_training = vae.training
    # Looking must not change what the seed gives.
    with torch.random.fork_rng([stored.device] if stored.is_cuda else []):
        batch = vae.eval().observation.training_batch(stored)
        vae.losses(batch, None)
    vae.train(was_training)
    for hook in hooks:
        hook.remove()
    return outputs


def describe_layers(vae: Vae, outputs: dict[str, Tensor]) -> list[Layer]:
    layers = {}
    for name, layer in vae.named_modules():
        if FROZEN not in name and (count := sum(map(torch.numel, layer.parameters(recurse=False)))):
            shape = list(outputs[name].shape[1:]) if name in outputs else [len(next(layer.parameters()))]
            shown = name.removeprefix("network.").removeprefix("observation.")
            layers[name] = Layer(shown, type(layer).__name__, shape, count)
    ran = [layers.pop(name) for name in outputs if name in layers]
    return [*vae.observation.frozen_layers(), *ran, *layers.values()]
