"""The one training loop. Batches are slices of tensors that stay on the device: no DataLoader."""

from __future__ import annotations

import logging
import math
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from latentd.errors import InvalidInput
from latentd_runtime.progress import progress
from latentd_training.checkpoints import Checkpoints
from latentd_training.history import SHOWN_IMAGES, History
from latentd_training.live_view import LiveView
from latentd_training.recipes import Recipe
from latentd_training.stopping import EarlyStopping
from latentd_training.vae import Vae

log = logging.getLogger("latentd")

_NOISY_STEPS = 50  # until then, a rise in the loss says nothing
_BETA_WARM_UP = 0.2  # of the steps
_ACTIVE_NATS = 0.02  # a latent dimension that carries less is not in use


class StoredExamples(NamedTuple):
    stored: Tensor
    labels: Tensor
    weights: Tensor | None = None


class Trainer:
    def __init__(
        self, vae: Vae, recipe: Recipe, training: StoredExamples, validation: StoredExamples, seed: int
    ) -> None:
        self.vae, self.recipe, self.history = vae, recipe, History()
        self.step = 0
        self.training, self._validation, self._seed = training, validation, seed
        self._stopping, self._weights = EarlyStopping(), training.weights
        self._parameters = [parameter for parameter in vae.parameters() if parameter.requires_grad]
        self._optimiser = torch.optim.AdamW(
            self._parameters, betas=(0.9, 0.95), weight_decay=recipe.weight_decay, fused=True
        )
        self._epoch_steps = math.ceil(len(training.stored) / recipe.batch_size)
        has_bfloat16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
        self._precision = torch.autocast("cpu", torch.bfloat16, recipe.mixed_precision and has_bfloat16)
        self._order: tuple[int, Tensor] | None = None
        self._check_steps = max(1, min(max(self._epoch_steps, 80), 500, recipe.steps // 12))
        shown = [
            part.stored[:: max(1, len(part.stored) // SHOWN_IMAGES)][:SHOWN_IMAGES] for part in (training, validation)
        ]
        self.shown = torch.cat(shown) if vae.observation.draws_pictures else None
        self.shown_training = len(shown[0])

    @property
    def epochs(self) -> float:
        return self.step / self._epoch_steps

    def example(self, count: int = 2) -> Tensor:
        return self._validation.stored[:count]

    def fit(self, checkpoints: Checkpoints | None, resume: bool, view: LiveView | None) -> None:
        if checkpoints and resume and (state := checkpoints.load()):
            self._restore(state)
            log.info("resuming at step %d of %d", self.step, self.recipe.steps)
        elif self.shown is not None:
            self._add_frame()
        with progress("training") as report:
            while self.step < self.recipe.steps:
                check = self._train(min(self._check_steps, self.recipe.steps - self.step))
                stop = self._validate(check)
                report(
                    self.step / self.recipe.steps,
                    f"epoch {self.epochs:.1f}, validation loss {check['validation_loss']:.4g}",
                )
                if view:
                    view.show(self.step, check, self.recipe.beta, self.vae, self.example(64), self.history, self.shown)
                if stop:
                    log.info("stopping early, at epoch %.1f: the validation loss no longer improves", self.epochs)
                    break
                if checkpoints:
                    checkpoints.save_if_due(self._state)
        self._stopping.restore(self.vae)
        self.vae.eval().requires_grad_(False)

    def _train(self, steps: int) -> dict[str, float]:
        vae, recipe, data = self.vae.train(), self.recipe, self.training
        seen = []
        for _ in range(steps):
            rows = self._next_rows()
            done = (self.step + 0.5) / recipe.steps
            self._optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(1, done / 0.03, 2 * (1 - done))
            batch = vae.observation.training_batch(data.stored.index_select(0, rows))
            with self._precision:
                losses = vae.losses(batch, data.labels[rows] if vae.classes else None)
            reconstruction, kl = losses.reconstruction.mean(), losses.kl.sum() / len(rows)
            loss = torch.add(reconstruction, kl, alpha=recipe.beta * min(1, done / _BETA_WARM_UP))
            for parameter in self._parameters:
                parameter.grad = None
            torch.autograd.backward(loss if losses.heads is None else loss + losses.heads)
            self._optimiser.step()
            seen += [reconstruction.detach(), kl.detach()]
            self.step += 1
        means = torch.stack(seen).reshape(-1, 2).mean(0).tolist()
        return {"epoch": self.epochs, "training_reconstruction": means[0], "training_kl": means[1]}

    def _next_rows(self) -> Tensor:
        """An epoch's order depends on the seed and its number alone, so a resumed run sees the same batches."""
        (epoch, position), data = divmod(self.step, self._epoch_steps), self.training
        if self._order is None or self._order[0] != epoch:
            generator, count = torch.Generator().manual_seed(self._seed + epoch), len(data.stored)
            if self._weights is None:
                order = torch.randperm(count, generator=generator)
            else:
                order = torch.multinomial(self._weights, count, replacement=True, generator=generator)
            self._order = epoch, order.to(data.stored.device)
        # Equal batches: a last one of a few rows would make a noisy step.
        order = self._order[1]
        return order[position * len(order) // self._epoch_steps : (position + 1) * len(order) // self._epoch_steps]

    @torch.no_grad()
    def _validate(self, check: dict[str, float]) -> bool:
        vae, data, size = self.vae.eval(), self._validation, 4 * self.recipe.batch_size
        with torch.random.fork_rng([data.stored.device] if data.stored.is_cuda else []):
            torch.manual_seed(self._seed)  # the same noise at every check
            batches = zip(data.stored.split(size), data.labels.split(size), strict=True)
            parts = [
                vae.losses(vae.observation.training_batch(rows), labels if vae.classes else None)
                for rows, labels in batches
            ]
        reconstruction, kl = torch.cat([part.reconstruction for part in parts]), torch.cat([part.kl for part in parts])
        losses = reconstruction + self.recipe.beta * kl.sum(1)
        check["validation_reconstruction"], check["validation_kl"] = (
            float(reconstruction.mean()),
            float(kl.sum(1).mean()),
        )
        check["validation_loss"] = float(losses.mean())
        check["active_dimensions"] = vae.latent if vae.plain else int((kl.mean(0) > _ACTIVE_NATS).sum())
        if not (
            all(map(math.isfinite, check.values())) and all(weight.isfinite().all() for weight in self._parameters)
        ):
            raise InvalidInput(
                f"the loss stopped being finite in epoch {math.ceil(self.epochs)}, so no model was saved. "
                f"Try a --learning-rate below {self.recipe.learning_rate:g}"
            )
        self.history.checks.append(check)
        self.history.kl_by_dimension = kl.mean(0).tolist()
        if self.shown is not None:
            self._add_frame()
        # While beta warms up, the model is not yet minimising the loss that it would be judged by.
        settled = self.step > max(_BETA_WARM_UP * self.recipe.steps, _NOISY_STEPS)
        return settled and self._stopping.observe(losses.cpu(), vae)

    @torch.no_grad()
    def _add_frame(self) -> None:
        assert self.shown is not None
        observation = self.vae.observation
        self.history.add_frame(self.epochs, observation.rows(self.vae(observation.features(self.shown))))

    def _state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "weights": self.vae.learned(),
            "optimiser": self._optimiser.state_dict(),
            "random": [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if self.training.stored.is_cuda else [])],
            "stopping": asdict(self._stopping),
            "history": asdict(self.history),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.vae.load_state_dict(state["weights"], strict=False)
        self._optimiser.load_state_dict(state["optimiser"])
        torch.set_rng_state(state["random"][0])
        if self.training.stored.is_cuda and state["random"][1:]:
            torch.cuda.set_rng_state(state["random"][1])
        self._stopping, self.history = EarlyStopping(**state["stopping"]), History(**state["history"])
