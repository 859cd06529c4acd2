"""A run's events for TensorBoard."""

from __future__ import annotations

import os
import warnings

import numpy as np
import torch
from torch import Tensor

from latentd_files.locations import locate
from latentd_files.pictures import sheet
from latentd_training.history import History
from latentd_training.layers import activations
from latentd_training.vae import Vae


class LiveView:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        (locate(folder) / "events").check_writable()
        self._writer = SummaryWriter(os.fspath(folder))
        self._has_graph = False

    def show(
        self, step: int, check: dict[str, float], vae: Vae, stored: Tensor, history: History, originals: Tensor | None
    ) -> None:
        writer = self._writer
        if not self._has_graph:
            self._has_graph = True
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
                writer.add_graph(vae, vae.observation.training_batch(stored[:2]).shown)
        for name, value in check.items():
            writer.add_scalar(
                name.replace("_", "/", 1) if name.startswith(("training", "validation")) else name, value, step
            )
        for name, parameter in vae.named_parameters():
            if parameter.grad is not None and parameter.numel():
                writer.add_histogram(f"weights/{name}", parameter, step)
                writer.add_histogram(f"gradients/{name}", parameter.grad, step)
        for name, output in activations(vae, stored).items():
            writer.add_histogram(f"activations/{name}", output, step)
        if originals is not None:
            pairs = sheet(np.concatenate([originals.cpu().numpy(), history.frames[-1].numpy()]), len(originals))
            writer.add_image(
                "originals above reconstructions", np.asarray(pairs.convert("RGB")), step, dataformats="HWC"
            )
        writer.flush()

    def close(self) -> None:
        self._writer.close()
