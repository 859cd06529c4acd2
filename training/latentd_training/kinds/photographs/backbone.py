"""A frozen pretrained network that describes each patch of an image."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# As shares of a transformer's depth. The layers after the last of these are dropped.
_DEPTHS = (5 / 12, 7 / 12, 9 / 12)
# For the same cost, deeper layers of fewer patches find more than shallow layers of many.
_SIDE, _PATCHES_ACROSS = 224, 13
_MAP_STRIDES = (8, 16)
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class Backbone(nn.Module):
    """From [N, 3, H, W] between 0 and 1 to [N, patches, features], with patches in reading order."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: Any, scaling: dict[str, Any]) -> None:
        super().__init__()
        network = getattr(network, "vision_model", network)  # CLIP and SigLIP come with a model of text
        self.network, config = network.eval().requires_grad_(False), network.config
        # Swin has patches too, but shrinks its maps in stages as a convolutional network does.
        self._has_stages = hasattr(config, "depths") or not hasattr(config, "num_attention_heads")
        self.stride: int = _MAP_STRIDES[-1] if self._has_stages else int(config.patch_size)
        self.side = _SIDE if self._has_stages else min(_SIDE, _PATCHES_ACROSS * self.stride)
        if not self._has_stages:
            self._layers = [max(1, round(depth * config.num_hidden_layers)) for depth in _DEPTHS]
            _keep_layers(network, self._layers[-1])
        for part in network.modules():
            if hasattr(part, "interpolate_pos_encoding") and callable(part.interpolate_pos_encoding):
                part.interpolate_pos_encoding = _once_for_each_size(part.interpolate_pos_encoding)
            if hasattr(part, "random_masking"):  # a masked autoencoder hides most patches, and shuffles the rest
                part.random_masking = lambda patches, *_, **__: (patches, None, None)
        takes = inspect.signature(network.forward).parameters
        self._options = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in takes:
            self._options["interpolate_pos_encoding"] = True
        for name, key in (("mean", "image_mean"), ("deviation", "image_std")):
            self.register_buffer(name, torch.tensor(scaling.get(key) or _IMAGENET[key]).view(3, 1, 1))

    def train(self, mode: bool = True) -> Backbone:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        height, width = (int(side) for side in images.shape[2:])
        outputs = self.network((images - self.mean) / self.deviation, **self._options)
        if self._has_stages:
            layers = getattr(outputs, "reshaped_hidden_states", None) or outputs.hidden_states
            by_stride = {height // int(layer.shape[2]): layer for layer in layers}
            maps = [F.avg_pool2d(by_stride[stride], 3, self.stride // stride, 1) for stride in _MAP_STRIDES]
            return torch.cat(maps, 1).flatten(2).transpose(1, 2)
        patches = (height // self.stride) * (width // self.stride)
        chosen = [outputs.hidden_states[layer][:, -patches:] for layer in self._layers]
        first, *others = (F.layer_norm(tokens, [int(tokens.shape[2])]) for tokens in chosen)
        return sum(others, first) / len(chosen)


def _keep_layers(network: Any, count: int) -> None:
    for part in list(network.modules()):
        if isinstance(part, nn.ModuleList) and len(part) == network.config.num_hidden_layers:
            del part[count:]
            return


def _once_for_each_size(interpolate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Position codes depend on the image's size alone. As constants they need no operator, and ONNX lacks some."""
    known: dict[tuple[int, ...], Tensor] = {}

    def remembered(embeddings: Tensor, *size: int) -> Tensor:
        key = tuple(map(int, size))
        if key not in known:
            known[key] = interpolate(embeddings, *size).detach()
        return known[key].to(embeddings.device)

    return remembered
