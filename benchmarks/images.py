"""Pixel models on MNIST and Fashion-MNIST: one-class detection, sample quality and log-likelihood."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from common import DATA, FASHION, detection, idx, print_hardware, print_table, timed
from latentd.rows import Array
from latentd_runtime.model import Model
from latentd_training import assembly, train
from latentd_training.vae import Vae

SETS = {"MNIST": DATA / "mnist", "Fashion-MNIST": FASHION}
DRAWS = 5000
LIKELIHOOD_SETTINGS: dict[str, Any] = {"likelihood": "bernoulli", "score": "elbo", "hidden": [32, 64], "epochs": 32}


def one_class() -> None:
    rows = []
    for name, folder in SETS.items():
        (images, labels), (test, test_labels) = idx(folder, "train"), idx(folder, "t10k")
        results = [train(images[labels == label]).score(test) for label in range(10)]
        aurocs = [detection(result.score, test_labels != label)[0] for label, result in enumerate(results)]
        alarms = np.mean([result.anomaly[test_labels == label].mean() for label, result in enumerate(results)])
        rows.append([name, f"{np.mean(aurocs):.2f}", min(aurocs), f"{alarms:.2%}"])
    print_table("Trained on one class, tested on all ten", ["", "mean AUROC", "worst class", "false alarms"], rows)


def _pixels(images: Any) -> Tensor:
    return torch.from_numpy(images)[:, None].float() / 255


def _classifier(images: Array, labels: Array) -> nn.Sequential:
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(1, 16, 5, 2, 2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, 2, 1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(1568, 128),
        nn.ReLU(),
    ]
    network, targets = nn.Sequential(*layers, nn.Linear(128, 10)), torch.from_numpy(labels).long()
    optimiser = torch.optim.Adam(network.parameters())
    for rate in (2e-3, 2e-3, 3e-4):
        optimiser.param_groups[0]["lr"] = rate
        for batch in torch.randperm(len(images)).split(128):
            optimiser.zero_grad()
            torch.autograd.backward(F.cross_entropy(network(_pixels(images[batch.numpy()])), targets[batch]))
            optimiser.step()
    return network.requires_grad_(False)


def _frechet(first: Array, second: Array) -> float:
    a, b = np.cov(first.T), np.cov(second.T)
    crossed = np.sqrt(scipy.linalg.eigvals(a @ b).real.clip(0)).sum()
    return float(((first.mean(axis=0) - second.mean(axis=0)) ** 2).sum() + a.trace() + b.trace() - 2 * crossed)


def _sample_row(name: str, folder: Path) -> list[object]:
    (images, labels), (test, test_labels) = idx(folder, "train"), idx(folder, "t10k")
    network = _classifier(images, labels)
    with TemporaryDirectory() as scratch:
        np.savez(Path(scratch, "labelled.npz"), X=images, y=labels)
        conditional, seconds = timed(train, Path(scratch, "labelled.npz"), conditional=True)
    plain = train(images)

    def recognised(drawn: Any) -> str:
        return f"{(network(_pixels(drawn)).argmax(1).numpy() == test_labels).mean():.1%}"

    def distance(model: Model, prior: str) -> float:
        return _frechet(
            *(network[:-1](_pixels(rows)).numpy() for rows in (test, model.sample(len(test), seed=0, prior=prior).rows))
        )

    if name == "Fashion-MNIST":
        scores = plain.score(np.concatenate([test, idx(SETS["MNIST"], "t10k")[0]])).score
        print(
            "\nA Fashion-MNIST model flags MNIST digits with an AUROC of "
            f"{detection(scores, np.arange(len(scores)) >= len(test))[0]:.2f}"
        )
    ratios = [distance(model, "fitted") / distance(model, "normal") for model in (plain, conditional)]
    return [
        name,
        recognised(test),
        recognised(conditional.sample(len(test), seed=0, label=test_labels).rows),
        *ratios,
        seconds,
    ]


def samples() -> None:
    header = [
        "",
        "real images recognised",
        "conditional samples",
        "Fréchet, fitted over normal",
        "the same, conditional",
        "training, s",
    ]
    print_table("Samples", header, [_sample_row(*entry) for entry in SETS.items()])


def _log_likelihood(vae: Vae, image: Tensor) -> tuple[float, float]:
    """By importance sampling, and the ELBO from the same draws."""
    posterior, noise = vae.encode(image), torch.randn(DRAWS, vae.latent)
    latent = posterior.mean + noise * (posterior.log_variance / 2).exp()
    fit = torch.cat([-vae.observation.nll(vae.decode(part)[0], image) for part in latent.split(125)])
    weights = fit + (noise.square() + posterior.log_variance - latent.square()).sum(1) / 2
    return float(weights.logsumexp(0)) - math.log(DRAWS), float(weights.mean())


def likelihood(sampled_images: int = 200) -> None:
    with mock.patch.object(assembly, "export_graphs", wraps=vars(assembly)["export_graphs"]) as export:
        _, seconds = timed(train, idx(SETS["MNIST"], "train")[0], **LIKELIHOOD_SETTINGS)
    vae = export.call_args.args[0].vae
    torch.manual_seed(0)
    test = _pixels(idx(SETS["MNIST"], "t10k")[0]).bernoulli()
    batch = vae.observation.training_batch((test[:, 0] * 255).byte())
    losses = [vae.losses(batch, None) for _ in range(10)]
    elbo = -float(np.mean([(part.reconstruction + part.kl.sum(1)).mean() for part in losses]))
    # 5,000 draws for all 10,000 images take an hour. What they add to the ELBO varies little between images.
    sampled = np.array(
        [_log_likelihood(vae, test[index : index + 1]) for index in torch.randperm(len(test))[:sampled_images].tolist()]
    )
    gains = sampled[:, 0] - sampled[:, 1]
    print(
        f"\nBinarised MNIST, after {seconds / 60:.1f} minutes: the test ELBO is {elbo:.2f} nats. "
        f"{DRAWS:,} draws add {gains.mean():.2f} "
        f"± {gains.std() / len(gains) ** 0.5:.2f} on {len(gains)} random images, for a "
        f"log-likelihood of {elbo + gains.mean():.2f}"
    )


if __name__ == "__main__":
    parts = {"one-class": one_class, "samples": samples, "likelihood": likelihood}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    print_hardware()
    for part in parser.parse_args().only:
        parts[part]()
