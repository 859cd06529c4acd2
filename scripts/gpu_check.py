"""Checks latentd on a machine with a GPU. It needs no checkout, data or network. Each part can run alone:

training   trains each kind of model on CUDA and on the CPU, and compares the losses   [cpu,train] is enough
inference  runs every graph at every batch size, and compares scores with the CPU's    [gpu], given --models
speed      times scoring beside eager PyTorch                                          [gpu,train]
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import latentd
from latentd.rows import Array
from latentd_runtime.model import Model
from latentd_training import train

TOLERANCE = 1e-4
BATCHES = (1, 64, 4096)


def walks(count: int, columns: int) -> Array:
    return np.random.default_rng(0).normal(size=(count, columns)).cumsum(axis=1)


def table(count: int) -> dict[str, Array]:
    """Numbers, gaps and categories."""
    a, b, c, d = walks(count, 4).T
    modes = np.array(["idle", "normal", "boost"], object)[np.digitize(a, [-1, 1])]
    return {"mode": modes, "speed": (1500 + 80 * b).round(), "flow": c, "vibration": np.where(d > 3, np.nan, d)}


def series(count: int) -> dict[str, Array]:
    minutes = np.arange(count)
    return {**table(count), "level": np.sin(minutes / 9), "time": np.datetime64("2024-01-01T00:00") + minutes}


def images(count: int, *shape: int) -> Array:
    return (128 + 100 * np.sin(walks(count, int(np.prod(shape))) / 4)).astype(np.uint8).reshape(count, *shape)


# Backbones get random weights, as only their operators matter.
VIT = {"model_type": "dinov2", "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 70}
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}

# Rows and settings. A line here puts a kind, with every graph in its folder, through this check and tests/cuda.
KINDS: dict[str, tuple[Any, dict[str, Any]]] = {
    "table": (table(400), {}),
    "conditional-table": (table(400), {"label_column": "mode", "conditional": True, "score": "elbo"}),
    "fleet": (table(400), {"group": "mode"}),
    "series": (series(400), {"time": "time"}),
    "array": (walks(400, 10), {}),
    "mlp": (images(200, 12, 12), {"arch": "mlp"}),
    "conv": (images(200, 12, 12, 3), {"arch": "conv", "labels": np.arange(200) % 3, "conditional": True}),
    "vit-features": (images(40, 56, 56), {"arch": "features", "backbone": VIT, "image_size": (56, 56)}),
    "resnet-features": (images(40, 64, 64, 3), {"arch": "features", "backbone": RESNET, "image_size": (64, 64)}),
}


def train_kind(kind: str, out: Path | None, device: str, epochs: int = 20, **options: Any) -> Model:
    rows, settings = KINDS[kind]
    with tempfile.TemporaryDirectory() as backbone:
        if "backbone" in settings:
            import torch
            from transformers import AutoConfig, AutoModel

            torch.manual_seed(0)
            AutoModel.from_config(AutoConfig.for_model(**settings["backbone"])).save_pretrained(backbone)
            settings = {**settings, "backbone": backbone}
        return train(rows, out, device=device, epochs=epochs, overwrite=True, **settings, **options)


def check_training(kind: str, folder: Path, device: str) -> tuple[bool, str]:
    on_device, on_cpu = (
        train_kind(kind, out, where).manifest.training["validation_loss"]
        for out, where in ((folder, device), (None, "cpu"))
    )
    # Loosely, because the two draw different noise.
    return on_device < on_cpu + 0.25 * abs(on_cpu) + 1, f"validation loss {on_device:g}, and {on_cpu:g} on the CPU"


def check_inference(kind: str, folder: Path, device: str) -> tuple[bool, str]:
    if not folder.exists():
        train_kind(kind, folder, "cpu")
    on_device, on_cpu = latentd.load(folder, device=device), latentd.load(folder, device="cpu")
    # A session opens only with all its nodes on CUDA, and is used only if it gives the CPU's results.
    for size in on_device.graphs.batch_sizes:
        for call in on_device.example_calls(size):
            on_device.answer(call)
    got, wanted = (model.score(KINDS[kind][0]).score for model in (on_device, on_cpu))
    strays = np.abs(got - wanted) / np.maximum(np.abs(wanted), np.median(np.abs(wanted)))
    # A row that lies midway between two centres may go to either.
    return bool((~(strays <= TOLERANCE)).sum() <= 1), f"scores differ from the CPU's by {strays.max():.1e} at most"


def microseconds(function: Callable[[], object]) -> float:
    seconds = []
    for _ in range(60):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return 1e6 * float(np.median(seconds[10:]))


def check_speed(device: str) -> tuple[bool, str]:
    """The MNIST MLP, from uint8 on the host to scores on the host. It passes if the two give the same scores."""
    import torch

    rows = images(max(BATCHES), 28, 28)
    with mock.patch("torch.onnx.export", wraps=torch.onnx.export) as export:
        files = train(rows, device="cpu", epochs=1, arch="mlp", hidden=[400], latent=20, score="reconstruction").files
    module = next(call.args[0] for call in export.call_args_list if "score" in call.kwargs["output_names"]).to(device)
    model = Model(files, device=device)

    @torch.inference_mode()
    def eager(batch: Array) -> Any:
        return module(torch.from_numpy(batch).to(device))[0].cpu().numpy()

    lines = ["\n| batch | latentd, µs | eager PyTorch, µs | ratio |", "|---|---|---|---|"]
    for size in BATCHES:
        ours, theirs = (microseconds(partial(score, rows[:size])) for score in (model.score, eager))
        lines.append(f"| {size} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.2f} |")
    return np.allclose(model.score(rows).score, eager(rows), rtol=TOLERANCE), "\n".join(lines)


def passes(name: str, check: Callable[[], tuple[bool, str]]) -> bool:
    try:
        passed, facts = check()
    except Exception as error:  # time on a GPU is scarce, so one failure must not hide the next
        passed, facts = False, str(error) if isinstance(error, latentd.Error) else repr(error)
    print(f"{'ok' if passed else 'FAILED'}: {name}: {facts}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", action="append", choices=["training", "inference", "speed"], help="default: all")
    parser.add_argument("--kind", action="append", choices=list(KINDS), help="default: all")
    parser.add_argument("--models", type=Path, help="where training leaves its models, and inference finds them")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu checks only this script")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for part, check in (("training", check_training), ("inference", check_inference)):
            for kind in (options.kind or KINDS) if part in (options.part or [part]) else ():
                folder = (options.models or Path(scratch)) / kind
                results.append(passes(f"{part} of {kind}", partial(check, kind, folder, options.device)))
    if "speed" in (options.part or ["speed"]):
        results.append(passes("speed", partial(check_speed, options.device)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
