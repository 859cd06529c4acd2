"""A trained VAE to a calibrated model's files."""

from __future__ import annotations

import logging
from dataclasses import asdict

import msgspec
import numpy as np
import torch
from torch import Tensor

from latentd.rows import Array
from latentd_runtime.calibration import fit_calibration
from latentd_runtime.cores import usable_cores
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import SCORER
from latentd_runtime.manifest import Component, Labels, Manifest
from latentd_runtime.sessions import CpuSession
from latentd_training.data.splits import Split
from latentd_training.graphs import export_graphs
from latentd_training.kinds.base import Kind, Trained
from latentd_training.layers import activations, describe_layers
from latentd_training.loop import Trainer
from latentd_training.priors import ROWS_PER_COMPONENT, class_shares, fit_prior

log = logging.getLogger("latentd")

_MOST_FITTED_ROWS = 50_000
_MOST_FITTED_VALUES = 2**24
_CHECKED_VALUES = 2**18
# A batch whose widest layer holds this many floats stays in a core's cache.
_CACHED_FLOATS = 2**17


@torch.no_grad()
def assemble(trainer: Trainer, kind: Kind, split: Split, generator: np.random.Generator) -> ModelFiles:
    outputs = activations(trainer.vae, trainer.example())
    vae, examples, settings = trainer.vae.cpu(), kind.examples, kind.settings
    fitted = _fitting_sample(kind, np.concatenate([split.training, split.validation]), generator)
    trained = Trained(vae, split, torch.from_numpy(kind.tensor[fitted]))
    score, draws_rows = kind.score(trained), vae.observation.draws_rows
    prior = _prior(kind, trained, examples.labels[fitted]) if draws_rows else []

    held_out = kind.tensor[split.calibration]
    checked = held_out[:: max(1, len(held_out) // 64)][: max(3, _CHECKED_VALUES // held_out[0].size)]
    log.info("exporting the graphs, and checking them")
    graphs = export_graphs(score, checked, generator)
    widest = max(output[0].numel() for output in outputs.values()) * vae.observation.examples_per_row
    batch_rows = int(np.clip(_CACHED_FLOATS // widest, 1, 256))
    scorer = CpuSession(graphs[SCORER], batch_rows, usable_cores())
    scores, hottest = kind.normal_scores(score, scorer.run, split)

    lone_class = examples.classes if len(examples.classes) == 1 else []
    last_check = trainer.history.checks[-1]
    manifest = Manifest(
        schema=kind.schema,
        labels=Labels(
            settings.label_column or "", settings.normal or lone_class, examples.classes, settings.conditional
        ),
        operations=["score", "encode", *(["decode", "reconstruct", "interpolate", "sample"] if draws_rows else [])],
        latent_size=vae.latent,
        noise_size=vae.observation.noise_size,
        batch_rows=batch_rows,
        settings=msgspec.to_builtins(settings),
        training={
            **kind.facts(),
            "rows": len(split.training),
            "rows_read": examples.rows_read,
            "validation_rows": len(split.validation),
            **asdict(trainer.recipe),
            "steps": trainer.step,
            "epochs": round(trainer.epochs, 1),
            "validation_loss": float(f"{last_check['validation_loss']:.5g}"),
            "active_dimensions": last_check["active_dimensions"],
        },
        layers=describe_layers(vae, outputs),
        calibration=fit_calibration(scores, settings.false_alarm_rate, hottest, score.has_light_tail),
        prior=prior,
    )
    return kind.completed(ModelFiles("model", manifest, graphs), trained)


def _fitting_sample(kind: Kind, indexes: Array, generator: np.random.Generator) -> Array:
    """In random order, and as often as their weights say."""
    count = min(len(indexes), _MOST_FITTED_ROWS, max(256, _MOST_FITTED_VALUES // kind.tensor[0].size))
    if kind.examples.weights is None:
        return generator.permutation(indexes)[:count]
    weights = kind.examples.weights[indexes]
    return generator.choice(indexes, count, p=weights / weights.sum())


def _prior(kind: Kind, trained: Trained, labels: Array) -> list[Component]:
    vae, classes = trained.vae, len(kind.examples.classes)
    labels = labels if classes else np.zeros_like(labels)
    shares = class_shares(labels, classes)
    # Class by class, so that a rare one keeps enough rows for a component of its own.
    chosen = np.concatenate(
        [
            np.flatnonzero(labels == label)[: max(ROWS_PER_COMPONENT, round(kind.prior_rows * share))]
            for label, share in shares.items()
        ]
    )
    rows, labels = trained.fitted[chosen], labels[chosen]

    def codes(some: Tensor, their_labels: Tensor) -> Tensor:
        posterior = vae.encode(vae.observation.features(some), their_labels)
        spread = (posterior.log_variance / 2).exp() * torch.randn_like(posterior.mean)
        return posterior.mean + spread if kind.prior_includes_spread else posterior.mean

    size = max(1, 2**18 // rows[0].numel())
    latent = torch.cat(list(map(codes, rows.split(size), torch.from_numpy(labels).split(size))))
    if vae.observation.noise_size:
        vae.observation.fit_noise(vae.observation.features(rows), vae.decode(latent, torch.from_numpy(labels))[0])
    return fit_prior(latent.numpy(), labels, shares, kind.prior_components, kind.settings.seed)
