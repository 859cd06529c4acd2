"""What a run records for the report: loss curves, and reconstructions as they improve."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

SHOWN_IMAGES = 8
_MOST_FRAMES = 24


@dataclass
class History:
    checks: list[dict[str, float]] = field(default_factory=list)
    kl_by_dimension: list[float] = field(default_factory=list)
    frames: list[Tensor] = field(default_factory=list)  # each is [training then validation images, ...]
    frame_epochs: list[float] = field(default_factory=list)

    def add_frame(self, epoch: float, images: Tensor) -> None:
        if len(self.frames) >= 2 * _MOST_FRAMES:  # keep the start, where most changes, and thin the rest
            del self.frames[_MOST_FRAMES // 2 :: 2], self.frame_epochs[_MOST_FRAMES // 2 :: 2]
        self.frames.append(images.cpu())
        self.frame_epochs.append(epoch)

    def files(self, originals: Tensor | None, training_images: int) -> dict[str, bytes]:
        files = {"curves.json": json.dumps({"checks": self.checks, "kl_by_dimension": self.kl_by_dimension}).encode()}
        if originals is not None and self.frames:
            archive = io.BytesIO()
            np.savez_compressed(
                archive,
                originals=originals.cpu().numpy(),
                frames=torch.stack(self.frames).numpy(),
                epochs=self.frame_epochs,
                training_images=training_images,
            )
            files["reconstructions.npz"] = archive.getvalue()
        return files
