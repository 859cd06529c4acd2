"""A frozen pretrained network that describes each patch of an image."""

from __future__ import annotations

import inspect
import logging
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd.errors import InvalidInput

log = logging.getLogger("latentd")

DEFAULT = "facebook/dinov2-small"  # Apache-2.0
MOST_IMAGES = 1500
# As shares of a transformer's depth. The middle layers see texture, and the last sees parts.
_DEPTHS = (5 / 12, 6 / 12, 7 / 12, 8 / 12, 1)
_CONVOLUTION_STRIDES = (8, 16)
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class Backbone(nn.Module):
    """From [N, 3, H, W] between 0 and 1 to [N, patches, features], with patches in reading order."""

    side = 224
    mean: Tensor
    deviation: Tensor

    def __init__(self, network: Any, scaling: dict[str, Any]) -> None:
        super().__init__()
        self.network = network.eval().requires_grad_(False)
        self._is_transformer = hasattr(network.config, "patch_size") and hasattr(network.config, "num_attention_heads")
        self.stride: int = network.config.patch_size if self._is_transformer else _CONVOLUTION_STRIDES[-1]
        resizes = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self._options = {"output_hidden_states": True, **({"interpolate_pos_encoding": True} if resizes else {})}
        for name, key in (("mean", "image_mean"), ("deviation", "image_std")):
            self.register_buffer(name, torch.tensor(scaling.get(key) or _IMAGENET[key]).view(3, 1, 1))

    def train(self, mode: bool = True) -> Backbone:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        grid = [int(side) // self.stride for side in images.shape[2:]]
        layers = self.network((images - self.mean) / self.deviation, **self._options).hidden_states
        if self._is_transformer:
            chosen = [layers[round(depth * (len(layers) - 1))][:, -grid[0] * grid[1] :] for depth in _DEPTHS]
            return torch.stack([F.layer_norm(tokens, [int(tokens.shape[2])]) for tokens in chosen]).mean(0)
        by_stride = {int(images.shape[2]) // int(layer.shape[2]): layer for layer in layers}
        maps = [F.avg_pool2d(by_stride[stride], 3, self.stride // stride, 1) for stride in _CONVOLUTION_STRIDES]
        return torch.cat(maps, 1).flatten(2).transpose(1, 2)


def load_backbone(name: str | None) -> Backbone:
    """From the Hugging Face hub or a folder. Neither may bring code or pickles."""
    import transformers
    from transformers.image_processing_base import ImageProcessingMixin

    name = name or DEFAULT
    log.info("loading the backbone %s", name)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InvalidInput(
            f"the backbone {name} can't be loaded. Give a folder as --backbone, or use --arch conv. {reason}"
        ) from None
    try:
        scaling = ImageProcessingMixin.get_image_processor_dict(name)[0]
    except OSError:
        scaling = {}
    backbone = Backbone(network, scaling)
    try:
        backbone(torch.zeros(1, 3, 4 * backbone.stride, 4 * backbone.stride))
    except (RuntimeError, ValueError, TypeError, KeyError, AttributeError, IndexError):
        raise InvalidInput(
            f"{name} is not a vision transformer or a convolutional network that gives patch features"
        ) from None
    return backbone
