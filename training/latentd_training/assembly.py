"""A trained VAE to a calibrated model's files."""

from __future__ import annotations

from dataclasses import asdict, replace

import msgspec
import numpy as np
import torch
from torch import Tensor

from latentd import operations
from latentd.rows import Array
from latentd_runtime.calibration import fit_calibration
from latentd_runtime.folder import ModelFiles
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, TableSchema
from latentd_runtime.manifest import Component, Labels, Manifest
from latentd_runtime.model import Model
from latentd_runtime.recalibration import recalibrated
from latentd_training.data.dataset import Dataset
from latentd_training.data.splits import Split
from latentd_training.graphs import export_graphs
from latentd_training.kinds.photographs.backbone import DEFAULT
from latentd_training.kinds.photographs.score import PatchScore
from latentd_training.kinds.pixels.score import PixelScore
from latentd_training.kinds.table.observation import TableObservation
from latentd_training.kinds.table.score import TableScore, WithUnknowns
from latentd_training.layers import activations, describe_layers
from latentd_training.loop import Trainer
from latentd_training.priors import ROWS_PER_COMPONENT, class_shares, fit_marginals, fit_prior
from latentd_training.scores import Elbo, Reconstruction, Score
from latentd_training.settings import Settings
from latentd_training.vae import Vae

_MOST_FITTED_ROWS = 50_000
_MOST_FITTED_VALUES = 2**24
_CHECKED_VALUES = 2**18
_MARGINAL_VALUES = 2**17
# A batch whose widest layer holds this many floats stays in a core's cache.
_CACHED_FLOATS = 2**17


@torch.no_grad()
def assemble(
    trainer: Trainer, dataset: Dataset, parts: Split, settings: Settings, generator: np.random.Generator
) -> ModelFiles:
    outputs = activations(trainer.vae, trainer.example())
    vae, examples, tensor = trainer.vae.cpu(), dataset.examples, dataset.tensor
    fitted = _fitting_sample(dataset, np.concatenate([parts.training, parts.validation]), generator)
    rows, held_out = torch.from_numpy(tensor[fitted]), tensor[parts.calibration]
    score = _make_score(trainer, dataset, settings, rows, parts)
    checked = held_out[:: max(1, len(held_out) // 64)][: max(3, _CHECKED_VALUES // held_out[0].size)]
    prior = _prior(vae, dataset, rows, examples.labels[fitted], settings.seed) if vae.observation.draws_rows else []
    graphs = export_graphs(score, checked, generator)

    widest = max(output[0].numel() for output in outputs.values()) * vae.observation.examples_per_row
    manifest = Manifest(
        schema=dataset.schema,
        labels=Labels(
            settings.label_column or "",
            settings.normal or examples.classes[: len(examples.classes) == 1],
            examples.classes,
            settings.conditional,
        ),
        operations=[
            "score",
            "encode",
            *(["decode", "reconstruct", "interpolate", "sample"] if "decoder.onnx" in graphs else []),
        ],
        latent_size=vae.latent,
        noise_size=vae.observation.noise_size,
        batch_rows=int(np.clip(_CACHED_FLOATS // widest, 1, 256)),
        settings=msgspec.to_builtins(settings),
        training={
            "arch": dataset.arch,
            **({"backbone": settings.backbone or DEFAULT} if dataset.backbone else {}),
            "rows": len(parts.training),
            "rows_read": examples.rows_read,
            "validation_rows": len(parts.validation),
            **asdict(trainer.recipe),
            "steps": trainer.step,
            "epochs": round(trainer.epochs, 1),
            "validation_loss": float(f"{trainer.history.checks[-1]['validation_loss']:.5g}"),
            "active_dimensions": trainer.history.checks[-1]["active_dimensions"],
        },
        layers=describe_layers(vae, outputs),
        calibration=fit_calibration(np.arange(4), settings.false_alarm_rate),  # until the graph has scored real rows
        prior=prior,
    )
    model = Model(ModelFiles("model", manifest, graphs), device="cpu")
    if isinstance(dataset.schema, ImageSchema):
        return recalibrated(model, [held_out])
    files = recalibrated(model, [_with_singletons_unseen(dataset.schema, held_out, tensor)])
    work = model.prepare(operations.sample(int(np.clip(_MARGINAL_VALUES // tensor.shape[1], 500, 8000)), seed=0))
    marginals = fit_marginals(manifest, work.stage.run(work.inputs)[0], tensor[fitted])
    return replace(files, manifest=msgspec.structs.replace(files.manifest, marginals=marginals))


def _fitting_sample(dataset: Dataset, indexes: Array, generator: np.random.Generator) -> Array:
    """In random order, and as often as their weights say."""
    count = min(len(indexes), _MOST_FITTED_ROWS, max(256, _MOST_FITTED_VALUES // dataset.tensor[0].size))
    if dataset.examples.weights is None:
        return generator.permutation(indexes)[:count]
    weights = dataset.examples.weights[indexes]
    return generator.choice(indexes, count, p=weights / weights.sum())


def _make_score(trainer: Trainer, dataset: Dataset, settings: Settings, rows: Tensor, parts: Split) -> Score:
    schema, vae = dataset.schema, trainer.vae
    textbook = {"reconstruction": Reconstruction, "elbo": Elbo}.get(settings.score)
    if dataset.backbone and not textbook:
        return PatchScore(vae, trainer.training.stored)
    if isinstance(schema, ImageSchema):
        validation = torch.from_numpy(dataset.tensor[parts.validation])
        return textbook(vae) if textbook else PixelScore(vae, rows[:5000], validation)
    # These rows only set a few scales, which is too little for the calibration to notice.
    held_out = torch.from_numpy(dataset.tensor[parts.calibration[:: max(1, len(parts.calibration) // 2000)]])
    score = textbook(vae) if textbook else TableScore(vae, rows, held_out)
    return WithUnknowns(score, schema, torch.from_numpy(dataset.tensor), held_out)


def _prior(vae: Vae, dataset: Dataset, rows: Tensor, labels: Array, seed: int) -> list[Component]:
    is_table, classes = isinstance(dataset.schema, TableSchema), len(dataset.examples.classes)
    most_rows, most_components = (3000, 24) if is_table else (20_000, 100)
    labels = labels if classes else np.zeros_like(labels)
    shares = class_shares(labels, classes)
    # Class by class, so that a rare one keeps enough rows for a component of its own.
    chosen = np.concatenate(
        [
            np.flatnonzero(labels == label)[: max(ROWS_PER_COMPONENT, round(most_rows * share))]
            for label, share in shares.items()
        ]
    )
    rows, labels = rows[chosen], labels[chosen]

    def codes(some: Tensor, their_labels: Tensor) -> Tensor:
        posterior = vae.encode(vae.observation.features(some), their_labels)
        # A table's decoder needs the posterior's spread to give the data's. Images come out sharper without it.
        return posterior.mean + is_table * (posterior.log_variance / 2).exp() * torch.randn_like(posterior.mean)

    size = max(1, 2**18 // rows[0].numel())
    latent = torch.cat(list(map(codes, rows.split(size), torch.from_numpy(labels).split(size))))
    if isinstance(vae.observation, TableObservation):
        vae.observation.fit_noise(vae.observation.features(rows), vae.decode(latent, torch.from_numpy(labels))[0])
    return fit_prior(latent.numpy(), labels, shares, most_components, seed)


def _with_singletons_unseen(schema: TableSchema, held_out: Array, all_rows: Array) -> Array:
    """A category that occurs once would be unknown had its row come later, and new rows will bring as many."""
    marked = held_out.copy()
    for index, column in enumerate(schema.columns):
        if isinstance(column, CategoryColumn):
            codes, counts = np.unique(all_rows[:, index], return_counts=True)
            if (counts == 1).sum() > 2:
                marked[np.isin(marked[:, index], codes[counts == 1]), index] = UNSEEN
    return marked
