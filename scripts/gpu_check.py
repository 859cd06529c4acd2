"""On a machine with a GPU: proves that CUDA runs latentd's models, compares the results with the CPU's,
and prints timings beside eager PyTorch. It needs `.[gpu,train]` and no data.

With `--device cpu` it runs the same steps on the CPU, which checks the script and nothing else.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from latentd import Unsupported
from latentd.rows import Array
from latentd_runtime.model import Model
from latentd_runtime.sessions import PROVIDERS, ort, require_cuda, session_options
from latentd_training import assembly, train
from latentd_training.named_data import digits
from latentd_training.scores import Score, run

TOLERANCE = 1e-4
BATCHES = (1, 64, 4096)


def trained(rows: Any, device: str, **settings: Any) -> tuple[Model, Score]:
    """The model, and the torch module that it was exported from."""
    with mock.patch.object(assembly, "export_graphs", wraps=vars(assembly)["export_graphs"]) as export:
        model = train(rows, device=device, epochs=3, **settings)
    return model, export.call_args.args[0]


def providers_used(model: Model, rows: Any, device: str) -> Counter[str]:
    """From ONNX Runtime's own profile of the scorer."""
    tensor = model.codec.read(rows).tensor[:8]
    with tempfile.TemporaryDirectory() as folder:
        options = session_options(device, batch=len(tensor))
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = ort.InferenceSession(model.files.graphs["scorer.onnx"], options, providers=[PROVIDERS[device]])
        session.run(None, {"rows": tensor})
        events = json.loads(Path(session.end_profiling()).read_text())
    return Counter(event["args"]["provider"] for event in events if "provider" in event.get("args", {}))


def check(name: str, model: Model, rows: Array, device: str) -> bool:
    on_device, on_cpu = Model(model.files, device=device), Model(model.files, device="cpu")
    for call in on_device.example_calls(3):  # every graph must load and run
        on_device.answer(call)
    wanted = on_cpu.score(rows).score
    got = np.concatenate([on_device.score(part).score for part in np.split(rows, [1, 6, 70])])
    strays = np.abs(got / wanted - 1)
    nodes = providers_used(model, rows, device)
    print(f"{name}: nodes ran on {dict(nodes)}; scores differ from the CPU's by {strays.max():.1e} at most")
    # In a table, a row that lies midway between two centres may go to either.
    return set(nodes) == {PROVIDERS[device][0]} and bool(np.quantile(strays, 0.999) < TOLERANCE)


def microseconds(function: Callable[[], object]) -> float:
    seconds = []
    for _ in range(60):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return 1e6 * float(np.median(seconds[10:]))


def print_timings(model: Model, score: Score, images: Array, device: str) -> None:
    """Each from uint8 on the host to scores on the host."""
    on_device, score = Model(model.files, device=device), score.to(device)

    @torch.inference_mode()
    def eager(rows: Array) -> object:
        return score(run(score.vae, torch.from_numpy(rows).to(device)))[0].cpu().numpy()

    print("\n| batch | latentd, µs | eager PyTorch, µs | ratio |\n|---|---|---|---|")
    for size in BATCHES:
        rows = np.resize(images, (size, *images.shape[1:]))
        ours, theirs = microseconds(partial(on_device.score, rows)), microseconds(partial(eager, rows))
        print(f"| {size} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    if device == "cuda":
        require_cuda()
        print(f"{torch.cuda.get_device_name()}, ONNX Runtime {ort.__version__}, PyTorch {torch.__version__}")
    images = np.pad(digits()[0].repeat(3, 1).repeat(3, 2), ((0, 0), (2, 2), (2, 2)))
    table = np.random.default_rng(0).normal(size=(4000, 12)).cumsum(axis=1)
    table[::7, 0], table[:, 1] = np.nan, table[:, 1] > 0
    mlp, eager = trained(images, device, arch="mlp", hidden=[400], latent=20, score="reconstruction")
    passed = [
        check("MLP", mlp, images, device),
        check("convolutional", trained("digits", device, conditional=True, image_size=(28, 28))[0], images, device),
        check("table", trained(table, device, categorical=["1"])[0], table, device),
    ]
    print_timings(mlp, eager, images, device)
    sys.exit(0 if all(passed) else "FAILED: a graph ran elsewhere, or its scores strayed")


if __name__ == "__main__":
    try:
        main()
    except Unsupported as error:
        sys.exit(f"FAILED: {error}")
