"""A backbone by its name, known to work before any training starts."""

from __future__ import annotations

import logging

import numpy as np
import torch
from torch import Tensor, nn

from latentd.errors import InvalidInput
from latentd_export.graphs import export_graph
from latentd_training.kinds.photographs.backbone import Backbone

log = logging.getLogger("latentd")

DEFAULT = "facebook/dinov2-small"  # Apache-2.0
_KNOWN = "DINOv2, ViT, ViT-MAE, CLIP, SigLIP, Swin, ConvNeXt and ResNet models work"


def load_backbone(name: str) -> Backbone:
    """From the Hugging Face hub or a folder. Neither may bring code or pickles."""
    import transformers
    from transformers.image_processing_base import ImageProcessingMixin

    log.info("loading the backbone %s", name)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.PretrainedConfig.get_config_dict(name)[0]
        if "pretrained_cfg" in config or config.get("model_type") == "timm_wrapper":
            raise InvalidInput(
                f"the backbone {name} is in timm's format, which latentd doesn't read. "
                f"Name one in the format of transformers, such as {DEFAULT} or microsoft/resnet-50"
            )
        network = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
    except InvalidInput:
        raise
    except (OSError, ValueError, ImportError) as error:
        raise InvalidInput(
            f"the backbone {name} can't be loaded. Give a folder as --backbone, or use --arch conv. {_reason(error)}"
        ) from None
    try:
        scaling = ImageProcessingMixin.get_image_processor_dict(name)[0]
    except OSError:
        scaling = {}
    try:
        return Backbone(network, scaling)
    except (AttributeError, TypeError):
        raise InvalidInput(f"the backbone {name} doesn't describe patches of images. {_KNOWN}") from None


@torch.no_grad()
def try_out(backbone: Backbone, name: str, height: int, width: int) -> int:
    """Runs and exports it at the size that the model will have. Returns how many values describe an image."""
    images = np.random.default_rng(0).random((3, 3, height, width), np.float32)
    try:
        _, patches, values = backbone(torch.from_numpy(images[:1])).shape
        if patches != (height // backbone.stride) * (width // backbone.stride):
            raise ValueError(f"it gives {patches} patches")
        if name != DEFAULT:
            export_graph(_Exported(backbone), {"images": images}, ["features"])
    except Exception as error:  # another library's code, which may raise anything
        raise InvalidInput(
            f"the backbone {name} can't describe {height}x{width} images in an ONNX graph. {_KNOWN}. {_reason(error)}"
        ) from None
    return int(patches * values)


class _Exported(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.backbone(images),)


def _reason(error: Exception) -> str:
    """Its first paragraph, since a line may end in mid-sentence."""
    return " ".join(str(error).strip().partition("\n\n")[0].split())
