"""Defects on two real products and a made-up one, and the speed beside an earlier model and anomalib's PatchCore.

The backbone describes each image once, and everything after it is fitted anew for each seed, as `train` fits it.
"""

from __future__ import annotations

import argparse
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

import latentd
from boards import write_boards
from common import CACHE, DATA, ROOT, detection, measured_command, print_hardware, print_table, timed
from environments import environment
from latentd.rows import Array
from latentd_files.images import decode_image
from latentd_runtime.calibration import PValues, fit_calibration
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_training.kinds.photographs.crossfit import Material, learn
from latentd_training.kinds.photographs.flaws import made_up
from latentd_training.kinds.photographs.judge import Seen
from latentd_training.kinds.photographs.loading import DEFAULT, load_backbone
from latentd_training.kinds.photographs.observation import Patches
from latentd_training.kinds.photographs.score import PatchScore

RATE, DIRT, VERDICTS, FEW = 0.01, 0.05, 10, 10
MASK_SIZE = (128, 128)
CASES = ("clean", "5% defective", "10 confirmed defects", "10 good images")
SEEDS = dict(zip(CASES, (3, 3, 3, 10), strict=True))  # much depends on which few images are chosen
TILES = DATA / "tiles"
FIGURES = ["image AUROC", "defects flagged, %", "good flagged, %", "pixel AUROC", "good suspects", "defective ones"]


class Product(NamedTuple):
    """The training images, and then the test images."""

    patches: Patches
    pixels: torch.Tensor
    features: torch.Tensor
    good: int  # how many are for training
    is_defective: Array
    masks: Array

    def view(self, images: torch.Tensor) -> torch.Tensor:
        return self.patches.levelled(self.pixels[images])


def files_of(folder: Path, split: str) -> list[Path]:
    return sorted((folder / split).glob("*/*.jpg"))


def defective(files: list[Path]) -> Array:
    return np.array([file.parent.name != "good" for file in files])


def pixels(files: list[Path], shape: Any) -> Array:
    return np.stack([decode_image(file.read_bytes(), shape) for file in files])


def described(folder: Path, schema: ImageSchema) -> Product:
    training, test = files_of(folder, "train"), files_of(folder, "test")
    files, images = training + test, pixels(training + test, schema.shape)
    patches = Patches(schema, torch.from_numpy(images[: len(training)]), load_backbone(DEFAULT))
    features = torch.cat([patches.described(part) for part in np.split(images, [len(training)])])
    is_defective = defective(files)
    masks = np.zeros((len(files), *MASK_SIZE), bool)
    drawn = [folder / "masks" / f.parent.name / f"{f.stem}.png" for f in files if f.parent.name != "good"]
    masks[is_defective] = pixels(drawn, MASK_SIZE) > 127
    return Product(patches, torch.from_numpy(images), features, len(training), is_defective, masks)


@torch.no_grad()
def figures(product: Product, case: str, seed: int) -> list[float]:
    """Defects that are moved into training leave the test."""
    torch.manual_seed(seed)
    generator, patches = np.random.default_rng(seed), product.patches
    moved = dict(zip(CASES, (0, round(product.good * DIRT / (1 - DIRT)), VERDICTS, 0), strict=True))[case]
    added = generator.choice(np.flatnonzero(product.is_defective), moved, replace=False)
    good = generator.choice(product.good, FEW, replace=False) if case == CASES[3] else np.arange(product.good)
    given = torch.from_numpy(np.concatenate([good, added]))
    kept = np.setdiff1d(np.arange(product.good, len(product.pixels)), given)
    confirmed, none = product.is_defective[given] & (case == CASES[2]), np.zeros(len(given), bool)

    def view(images: torch.Tensor) -> torch.Tensor:
        return product.view(given[images])

    flaws = made_up(view, product.features[given[~confirmed]], patches.backbone.stride, patches.describe)
    learned = learn(Material(view, product.features[given], patches.grid, flaws, none, none, confirmed), generator)
    p_values = PValues(
        fit_calibration(
            learned.scores[~learned.is_suspect & ~confirmed], RATE, has_light_tail=PatchScore.has_light_tail
        )
    )
    test = torch.from_numpy(kept)
    seen = Seen(product.features[test], torch.cat([learned.spotter(product.view(some)) for some in test.split(8)]))
    scores, heat = (part.numpy() for part in learned.panel.of(seen, torch.arange(len(test))))
    flagged, is_defective = p_values(scores) <= RATE, product.is_defective[kept]
    maps = np.stack([Image.fromarray(one).resize(MASK_SIZE, Image.Resampling.BILINEAR) for one in heat])
    return [
        detection(scores, is_defective)[0],
        100 * flagged[is_defective].mean(),
        100 * flagged[~is_defective].mean(),
        detection(maps[:, 1::4, 1::4].ravel(), product.masks[kept, 1::4, 1::4].ravel())[0],
        *(float((learned.is_suspect & (product.is_defective[given] == bad)).sum()) for bad in (False, True)),
    ]


def speed(name: str, folder: Path) -> list[object]:
    """From the files, decoding included."""
    files, model = files_of(TILES, "test"), latentd.load(folder)
    model.score(files[:2])
    result, seconds = timed(model.score, files)
    return [name, detection(result.score, defective(files))[0], len(files) / seconds]


def patchcore() -> list[object]:
    with TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{name}.npy") for name in ("train", "test", "scores")]
        for file in files[:2]:
            np.save(file, pixels(files_of(TILES, file.stem), (256, 256, 3)))
        command = [environment("anomalib") / "bin/python", ROOT / "benchmarks/peers/patchcore.py", *files]
        rate = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1])
        is_defective = defective(files_of(TILES, "test"))
        return ["anomalib's PatchCore", detection(np.load(files[2]), is_defective)[0], rate]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--before", type=Path, help="a model of the tiles from an earlier version, to time as well")
    options = parser.parse_args()
    print_hardware()
    for folder in (TILES, DATA / "commutators", write_boards(CACHE / "made-up/boards")):
        name = folder.name
        seconds, peak = measured_command("train", folder / "train", "--out", CACHE / name, "--overwrite")
        schema = latentd.load(CACHE / name).manifest.schema
        assert isinstance(schema, ImageSchema)
        product = described(folder, schema)
        runs = {case: np.array([figures(product, case, seed) for seed in range(SEEDS[case])]) for case in CASES}
        means = ([case, *own.mean(0), f"{own[:, 1].min():.0f} to {own[:, 1].max():.0f}"] for case, own in runs.items())
        print_table(
            f"{name}: trained in {seconds:.0f} s and {peak / 1024:.1f} GB", ["", *FIGURES, "range flagged"], means
        )
    rows = [speed("latentd", CACHE / "tiles"), *([speed("before", options.before)] if options.before else [])]
    print_table(
        "Magnetic tiles", ["", "image AUROC", "images a second"], rows + ([] if options.no_peers else [patchcore()])
    )


if __name__ == "__main__":
    main()
