"""`latentd demo`."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import latentd
from latentd_cli.commands.report import report
from latentd_cli.options import Device

UNSEEN_DIGIT = 4


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the model, the samples and the report go.")] = Path(
        "latentd-demo"
    ),
    device: Device = "auto",
) -> None:
    """Train on digits with one left out, serve the model, and catch that digit over gRPC."""
    from latentd_files.locations import locate
    from latentd_files.pictures import png, sheet
    from latentd_training import train
    from latentd_training.named_data import digits

    locate(out / "samples.png").check_writable()
    images, labels = digits()
    held_back = np.arange(len(images)) % 5 == 0
    for name, rows in (("digits-train.npz", ~held_back), ("digits-test.npz", held_back | (labels == UNSEEN_DIGIT))):
        with locate(out / name).replacing() as file:
            np.savez(file, X=images[rows], y=labels[rows])
    known = [digit for digit in range(10) if digit != UNSEEN_DIGIT]
    print(f"1. Training on every digit but {UNSEEN_DIGIT}", flush=True)
    train(out / "digits-train.npz", out / "digits", normal=known, overwrite=True, device=device)

    with _serving(out / "digits", device) as address, latentd.Client(address) as client:
        print(f"2. Serving it on {address}")
        drawn = client.sample(100, seed=0)
        assert isinstance(drawn.rows, np.ndarray)
        locate(out / "samples.png").write_bytes(png(sheet(drawn.rows)))
        print(f"3. Drew 100 new digits over gRPC: {out / 'samples.png'}")
        codes = client.encode(images)
        print(f"4. Encoded {len(codes):,} images of {images[0].size} pixels as {codes.mean.shape[1]} numbers each")
        caught = client.score(images[labels == UNSEEN_DIGIT]).anomaly
        false = client.score(images[held_back & (labels != UNSEEN_DIGIT)]).anomaly
        print(
            f"5. Caught {caught.sum()} of {len(caught)} images of the unseen digit {UNSEEN_DIGIT}, with false "
            f"alarms on {false.sum()} of {len(false)} new normal ones"
        )
    print("6. Drawing the report. ", end="", flush=True)
    report(str(out / "digits"), [str(out / "digits-test.npz")], str(out / "report.html"), device=device)


@contextmanager
def _serving(model: Path, device: str) -> Iterator[str]:
    options = ["--host=127.0.0.1", "--grpc-port=0", "--http-port=0", "--log-format=json", f"--device={device}"]
    command = [sys.executable, "-m", "latentd_cli", "serve", str(model), *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = []
            for line in server.stderr or ():
                if '"grpc_port"' in line:
                    yield f"127.0.0.1:{json.loads(line)['grpc_port']}"
                    return
                said.append(line)
            raise latentd.Unavailable(f"the server did not start: {''.join(said).strip()}")
        finally:
            server.terminate()
