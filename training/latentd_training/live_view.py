"""A run's events for TensorBoard."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentd_files.locations import locate
from latentd_files.pictures import sheet
from latentd_training.history import History
from latentd_training.layers import activations
from latentd_training.vae import Vae

_PARTS = ("training", "validation")


class LiveView:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        (locate(folder) / "events").check_writable()
        self._writer = SummaryWriter(os.fspath(folder))
        self._parts = {part: SummaryWriter(Path(folder, part)) for part in _PARTS}
        self._has_graph = False

    def show(
        self,
        step: int,
        check: dict[str, float],
        beta: float,
        vae: Vae,
        stored: Tensor,
        history: History,
        originals: Tensor | None,
    ) -> None:
        writer = self._writer
        if not self._has_graph:
            self._has_graph = True
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
                writer.add_graph(vae, vae.observation.training_batch(stored[:2]).shown)
        total = check["training_reconstruction"] + beta * check["training_kl"]
        for name, value in {**check, "training_loss": total}.items():
            part, _, loss = name.partition("_")
            if part in _PARTS:  # the same tag in two runs makes two lines on one chart
                self._parts[part].add_scalar("loss/total" if loss == "loss" else f"loss/{loss}", value, step)
            else:
                writer.add_scalar(name, value, step)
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
        for each in (writer, *self._parts.values()):
            each.flush()

    def close(self) -> None:
        for writer in (self._writer, *self._parts.values()):
            writer.close()
