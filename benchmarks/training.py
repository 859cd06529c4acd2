"""Seconds an epoch for the benchmark model, beside the usual DataLoader and ToTensor loop."""

from __future__ import annotations

import logging
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision.transforms import ToTensor

from common import DATA, idx, print_hardware, timed
from latentd.rows import Array
from latentd_training import train

EPOCHS = (2, 8)


class Digits(torch.utils.data.Dataset[Any]):
    """What torchvision's MNIST does for each item."""

    def __init__(self, images: Array) -> None:
        self._images, self._transform = torch.from_numpy(images), ToTensor()

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Any:
        return self._transform(Image.fromarray(self._images[index].numpy())), 0


def usual_epoch(images: Array) -> None:
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 40))
    decoder = nn.Sequential(nn.Linear(20, 400), nn.ReLU(), nn.Linear(400, 784), nn.Sigmoid())
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
    for batch, _ in torch.utils.data.DataLoader(Digits(images), batch_size=128, shuffle=True):
        mean, log_variance = encoder(batch).chunk(2, dim=1)
        drawn = decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        optimiser.zero_grad()
        torch.autograd.backward(F.binary_cross_entropy(drawn, batch.flatten(1), reduction="sum") + kl)
        optimiser.step()


def main() -> None:
    logging.disable(logging.INFO)
    print_hardware()
    images = idx(DATA / "mnist", "train")[0]
    settings: dict[str, Any] = {
        "arch": "mlp",
        "hidden": [400],
        "latent": 20,
        "score": "reconstruction",
        "device": "cpu",
    }
    train(images[:500], epochs=1, **settings)
    # The difference of two runs leaves out reading, export and calibration, and keeps validation in.
    (_, short), (model, long) = (timed(train, images, epochs=epochs, **settings) for epochs in EPOCHS)
    assert model.manifest.training["epochs"] == EPOCHS[1] and model.score(images).reconstruction_error.mean() < 0.03
    rows = model.manifest.training["rows"]
    ours, theirs = (
        (long - short) / (EPOCHS[1] - EPOCHS[0]),
        min(timed(usual_epoch, images[:rows])[1] for _ in range(3)),
    )
    print(
        f"An epoch of {rows:,} images in batches of 128: latentd {ours:.2f} s, the usual loop "
        f"{theirs:.2f} s, ratio {ours / theirs:.2f}"
    )


if __name__ == "__main__":
    main()
