"""A walk through a VAE's layers, for `inspect` and TensorBoard."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from latentd_runtime.manifest import Layer
from latentd_training.kinds.photographs.backbone import Backbone
from latentd_training.vae import Vae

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
    layers = []
    for name, layer in vae.named_modules():
        if isinstance(layer, Backbone):
            shape = [vae.observation.examples_per_row, *vae.observation.shape]
            layers.append(
                ("", Layer("backbone", type(layer.network).__name__, shape, sum(map(torch.numel, layer.parameters()))))
            )
        elif ".backbone." not in name and (count := sum(map(torch.numel, layer.parameters(recurse=False)))):
            shape = list(outputs[name].shape[1:]) if name in outputs else [len(next(layer.parameters()))]
            layers.append(
                (
                    name,
                    Layer(
                        name.removeprefix("network.").removeprefix("observation."), type(layer).__name__, shape, count
                    ),
                )
            )
    order = {name: position for position, name in enumerate(["", *outputs])}
    return [layer for name, layer in sorted(layers, key=lambda entry: order.get(entry[0], len(order)))]
