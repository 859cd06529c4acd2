"""A training run from end to end: data, VAE, score, graphs, prior, calibration, folder."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_files.locations import locate
from latentd_runtime import trained_rows
from latentd_runtime.cores import usable_cores
from latentd_runtime.folder import ModelFiles, read_folder, write_folder
from latentd_runtime.manifest import Manifest
from latentd_runtime.model import Model
from latentd_runtime.provenance import read_provenance, record_of, step_to
from latentd_training.assembly import assemble
from latentd_training.checkpoints import Checkpoints
from latentd_training.data.feedback import find_feedback
from latentd_training.data.given import open_data, paths_in
from latentd_training.data.splits import Split
from latentd_training.devices import choose_device, fit_on
from latentd_training.kinds.base import Kind
from latentd_training.kinds.choice import read_as_its_kind
from latentd_training.layers import activations
from latentd_training.live_view import LiveView
from latentd_training.loop import StoredExamples, Trainer
from latentd_training.observation import Observation
from latentd_training.settings import Settings

log = logging.getLogger("latentd")

# Below this many values in a batch's activations, sharing a step between threads costs more than it saves.
_VALUES_WORTH_THREADS = 200_000
_MOST_VALIDATION_EXAMPLES = 4096


@dataclass(frozen=True)
class Run:
    """The options that don't decide what is learned."""

    out: str | os.PathLike[str] | None
    overwrite: bool
    resume: bool
    tensorboard: str | os.PathLike[str] | None
    device: str
    from_model: str | os.PathLike[str] | None


def run_training(
    data: Any, labels: Any, feedback: Any, settings: Settings, earlier: Manifest | None, run: Run
) -> Model:
    parent = None if run.from_model is None else read_folder(run.from_model)
    device = choose_device(run.device)
    if run.out is not None and run.tensorboard and _is_inside(run.tensorboard, run.out):
        raise InvalidInput("--tensorboard can't be inside --out, which holds the model alone")
    with _own_torch_state(settings.seed, device):
        kind = read_as_its_kind(open_data(data, settings, earlier, labels))
        if verdicts := find_feedback(feedback, settings, earlier, run.from_model):
            kind.take_feedback(verdicts)
        if settings.conditional:
            _require_labels(kind)
        fingerprint = functools.cache(lambda: _fingerprint(settings, kind))
        checkpoints = None if run.out is None else Checkpoints(run.out, fingerprint)
        trainer, files = fit_on(device, run.device, functools.partial(_fit, kind, checkpoints, run))

    if run.out is not None and checkpoints:
        files.name = locate(run.out).name
        history = trainer.history.files(trainer.shown, trainer.shown_training)
        history |= {trained_rows.FILE: trained_rows.sketch(kind.tensor), **kind.history()}
        steps = read_provenance(run.from_model, parent.version) if run.from_model and parent else []
        steps.append(step_to(files, "trained", paths_in(data), parent, paths_in(feedback)))
        write_folder(run.out, files, history, run.overwrite, record_of(steps))
        checkpoints.remove()
    return Model(files, device="cpu" if run.device == "cpu" else "auto")


def _fit(kind: Kind, checkpoints: Checkpoints | None, run: Run, device: str) -> tuple[Trainer, ModelFiles]:
    generator = np.random.default_rng(kind.settings.seed)
    kind.prepare(device)
    parts = kind.split(generator)
    observation = kind.observation(torch.from_numpy(kind.tensor[parts.training]))
    with ExitStack() as cleanup:
        cleanup.callback(observation.cpu)  # the kind may hold a part of it, which a second attempt needs back
        trainer = _make_trainer(kind, observation, parts, device)
        log.info(
            "training on %s of %s rows, on %s; the others validate and calibrate",
            f"{len(parts.training):,}",
            f"{len(kind.tensor):,}",
            "CUDA" if device == "cuda" else "the CPU",
        )
        view = cleanup.enter_context(closing(LiveView(run.tensorboard))) if run.tensorboard else None
        trainer.fit(checkpoints, run.resume, view)
        return trainer, assemble(trainer, kind, parts, generator)


def _is_inside(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> bool:
    return f"{locate(path).resolved()}/".startswith(f"{locate(folder).resolved()}/")


@contextmanager
def _own_torch_state(seed: int, device: str) -> Iterator[None]:
    """Seed and threads are global in torch, and the caller's must come back."""
    threads = torch.get_num_threads()
    torch.set_num_threads(usable_cores())
    try:
        with (
            torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []),
            torch.backends.cudnn.flags(enabled=True, deterministic=True),
            torch.enable_grad(),
        ):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _require_labels(kind: Kind) -> None:
    unlabelled = np.flatnonzero(kind.examples.labels < 0)
    if len(kind.examples.classes) < 2:
        raise InvalidInput("--conditional needs two labels or more: name a --label-column, or put images in subfolders")
    if len(unlabelled):
        raise kind.examples.place(InvalidInput("--conditional needs a label on every row", int(unlabelled[0])))


def _make_trainer(kind: Kind, observation: Observation, parts: Split, device: str) -> Trainer:
    settings = kind.settings
    observation.to(device)

    def examples(indexes: Array) -> StoredExamples:
        with torch.no_grad():
            stored, owners = kind.stored(observation, indexes, device)
        indexes, weights = indexes[owners.numpy()], kind.examples.weights
        labels = torch.from_numpy(kind.examples.labels[indexes]).to(device)
        return StoredExamples(stored, labels, None if weights is None else torch.from_numpy(weights[indexes]))

    training, validation = examples(parts.training), examples(parts.validation)
    every = -(-len(validation.stored) // _MOST_VALIDATION_EXAMPLES)
    validation = StoredExamples(validation.stored[::every], validation.labels[::every])
    count = len(training.stored)
    recipe = kind.recipe(observation, count).under(settings, count)
    # Built on the CPU, so that no part has to think of devices while it makes its buffers.
    vae = kind.vae(observation.cpu(), recipe).to(device)
    if (
        recipe.batch_size * sum(output[0].numel() for output in activations(vae, training.stored[:2]).values())
        < _VALUES_WORTH_THREADS
        and not kind.always_shares_steps
    ):
        torch.set_num_threads(1)
    return Trainer(vae, recipe, training, validation, settings.seed)


def _fingerprint(settings: Settings, kind: Kind) -> str:
    digest = hashlib.sha256(msgspec.json.encode(settings))
    for array in (kind.tensor, kind.examples.labels, kind.examples.weights):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
