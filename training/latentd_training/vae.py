"""The one VAE. Every variant is a setting of it, or another part in it."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from latentd_training.networks.base import Network
from latentd_training.observation import Observation, TrainingBatch

# A plain autoencoder's codes are points. This stands for that and is still finite.
PLAIN_LOG_VARIANCE = -20.0
FROZEN = ".backbone."  # in the name of every part that training leaves alone
_LOG_VARIANCE_RANGE = (-20.0, 4.0)
_CLASSIFIER_WEIGHT = 20.0


class Posterior(NamedTuple):
    mean: Tensor
    log_variance: Tensor
    hidden: Tensor  # the encoder's last layer
    label: Tensor | None  # that it was conditioned on
    class_logits: Tensor | None

    def kl(self) -> Tensor:
        """From the standard normal, for each example and dimension."""
        return 0.5 * (self.mean * self.mean + self.log_variance.exp() - self.log_variance - 1)


class Losses(NamedTuple):
    reconstruction: Tensor  # for each example, in nats
    kl: Tensor  # for each example and dimension
    heads: Tensor | None  # a mean


class Vae(nn.Module):
    one_hots: Tensor

    def __init__(self, observation: Observation, network: Network, latent: int, classes: int, plain: bool) -> None:
        """With `classes`, it is conditional, and learns to guess the label of a row that comes without one."""
        super().__init__()
        self.observation, self.network = observation, network
        self.latent, self.classes, self.plain = latent, classes, plain
        self.code = nn.Linear(network.width, latent if plain else 2 * latent)
        if classes:
            self.register_buffer("one_hots", torch.eye(classes))
            self.classifier = nn.Linear(network.width, classes)
            self.label_effect = nn.Linear(classes, network.width, bias=False)

    def learned(self) -> dict[str, Tensor]:
        """A copy of the state that training changes, which leaves out a frozen backbone."""
        return {name: value.clone() for name, value in self.state_dict().items() if FROZEN not in name}

    def encode(self, features: Tensor, label: Tensor | None = None) -> Posterior:
        """A label of -1, or none, is guessed."""
        before = self.network.encoder(features)
        hidden, class_logits = self.network.activation(before), None
        if self.classes:
            class_logits = self.classifier(hidden).float()
            guessed = class_logits.argmax(1)
            label = guessed if label is None else torch.where(label < 0, guessed, label)
            code = self.code(self.network.activation(before + self.label_effect(self.one_hots[label]))).float()
        else:
            code = self.code(hidden).float()
        if self.plain:
            return Posterior(code, code * 0 + PLAIN_LOG_VARIANCE, hidden, label, class_logits)
        # Starting out narrow lets the decoder see the code from the first step.
        log_variance = (2 * code[:, self.latent :] - 2).clamp(*_LOG_VARIANCE_RANGE)
        return Posterior(code[:, : self.latent], log_variance, hidden, label, class_logits)

    def decode(self, latent: Tensor, label: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The output, and the trunk that heads read."""
        trunk = self.network.trunk(torch.cat([latent, self.one_hots[label]], 1) if self.classes else latent)
        return self.network.output(trunk).float(), trunk

    def forward(self, features: Tensor) -> Tensor:
        posterior = self.encode(features)
        return self.decode(posterior.mean, posterior.label)[0]

    def losses(self, batch: TrainingBatch, label: Tensor | None) -> Losses:
        posterior = self.encode(batch.shown, label)
        latent, kl = posterior.mean, torch.zeros_like(posterior.mean) if self.plain else posterior.kl()
        if not self.plain:
            latent = torch.addcmul(latent, (0.5 * posterior.log_variance).exp(), torch.randn_like(latent))
        output, trunk = self.decode(latent, posterior.label)
        heads = self.observation.head_loss(posterior.hidden, trunk, batch)
        if posterior.class_logits is not None and label is not None:
            guessing = _CLASSIFIER_WEIGHT * F.cross_entropy(posterior.class_logits, label)
            heads = guessing if heads is None else heads + guessing
        return Losses(self.observation.nll(output, batch.target), kl, heads)
