"""Defects on the magnetic tiles, beside nearest neighbours on the same features and anomalib's PatchCore."""

from __future__ import annotations

import argparse
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

import latentd
from common import CACHE, DATA, ROOT, detection, measured_command, print_hardware, print_table, timed
from environments import environment
from latentd.rows import Array
from latentd_files.images import decode_image
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_runtime.model import Model
from latentd_training.kinds.photographs.loading import DEFAULT, load_backbone
from latentd_training.kinds.photographs.observation import Patches

TILES = DATA / "tiles"
TRAINING, TEST = (sorted((TILES / split).glob("*/*.jpg")) for split in ("train", "test"))
IS_DEFECTIVE = np.array([file.parent.name != "good" for file in TEST])
MASK_SIDE = 128


def pixels(files: list[Path], shape: Any) -> Array:
    return np.stack([decode_image(file.read_bytes(), shape) for file in files])


def pixel_auroc(heat: Array) -> float:
    size = (MASK_SIDE, MASK_SIDE)
    maps = np.stack([Image.fromarray(one).resize(size, Image.Resampling.BILINEAR) for one in heat])
    masks = np.zeros(maps.shape, bool)
    masks[IS_DEFECTIVE] = (
        pixels([TILES / "masks" / f.parent.name / f"{f.stem}.png" for f in TEST if f.parent.name != "good"], size) > 127
    )
    return detection(maps.ravel(), masks.ravel())[0]


def ours(name: str) -> tuple[Model, list[object]]:
    folder = CACHE / "tiles"
    training, peak = measured_command("train", TILES / "train", "--out", folder, "--overwrite")
    model = latentd.load(folder)
    result, seconds = timed(model.score, TEST, heatmap=True)  # from the files, decoding included
    assert result.heatmap is not None
    print(
        f"{name}: trained in {training:.0f} s and {peak / 1024:.1f} GB; pixel "
        f"AUROC {pixel_auroc(result.heatmap):.1f}; "
        f"{result.anomaly[IS_DEFECTIVE].mean():.0%} of defects flagged, and "
        f"{result.anomaly[~IS_DEFECTIVE].mean():.1%} of good tiles",
        flush=True,
    )
    return model, [name, detection(result.score, IS_DEFECTIVE)[0], len(TEST) / seconds]


@torch.no_grad()
def neighbours(schema: ImageSchema) -> list[object]:
    """The mean distance of the worst 1% of patches to the nearest of 20,000."""
    training, test = (torch.from_numpy(pixels(files, schema.shape)) for files in (TRAINING, TEST))
    patches = Patches(schema, training, load_backbone(DEFAULT))
    stored = patches.stored(training)[0]
    bank, worst = (
        stored[torch.randperm(len(stored), generator=torch.Generator().manual_seed(0))[:20_000]],
        round(patches.examples_per_row / 100),
    )
    distances, seconds = timed(
        lambda: torch.cat([torch.cdist(patches.features(part), bank).amin(1) for part in test.split(4)])
    )
    scores = distances.reshape(len(test), -1).topk(worst).values.mean(1).numpy()
    return ["nearest neighbours, same features", detection(scores, IS_DEFECTIVE)[0], len(test) / seconds]


def patchcore() -> list[object]:
    with TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{name}.npy") for name in ("training", "test", "scores")]
        for file, images in zip(files, (TRAINING, TEST), strict=False):
            np.save(file, pixels(images, (256, 256, 3)))
        command = [environment("anomalib") / "bin/python", ROOT / "benchmarks/peers/patchcore.py", *files]
        rate = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1])
        return ["anomalib's PatchCore", detection(np.load(files[2]), IS_DEFECTIVE)[0], rate]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    print_hardware()
    model, row = ours("latentd")
    assert isinstance(model.manifest.schema, ImageSchema)
    rows = [row] if options.no_peers else [row, neighbours(model.manifest.schema), patchcore()]
    print_table("Magnetic tiles", ["", "image AUROC", "images a second"], rows)


if __name__ == "__main__":
    main()
