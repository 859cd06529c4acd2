"""latentd and its peers, each serving one scorer with one thread on the first core."""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from common import ROOT
from environments import environment, packages_of

PEERS = ROOT / "benchmarks" / "peers"
MODEL_NAME = "model"

# Takes a scratch folder, the model and the port. Gives the command and its environment variables.
Launcher = Callable[[Path, Path, int], tuple[list[Any], dict[str, str]]]


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def latentd_server(*options: str, python: str = sys.executable) -> Launcher:
    def launch(scratch: Path, model: Path, port: int) -> tuple[list[Any], dict[str, str]]:
        command = [python, "-m", "latentd_cli", "serve", f"{MODEL_NAME}={model}", "--device=cpu"]
        return [*command, f"--grpc-port={port}", "--http-port=0", *options], {}

    return launch


def mlserver(batching: bool) -> Launcher:
    def launch(scratch: Path, model: Path, port: int) -> tuple[list[Any], dict[str, str]]:
        server = {
            "host": "127.0.0.1",
            "grpc_port": port,
            "http_port": free_port(),
            "parallel_workers": 0,
            "debug": False,
            "metrics_endpoint": None,
        }
        settings = {
            "name": MODEL_NAME,
            "implementation": "mlserver_runtime.Scorer",
            "parameters": {"uri": str(model / "scorer.onnx")},
        }
        (scratch / "settings.json").write_text(json.dumps(server))
        (scratch / "model-settings.json").write_text(
            json.dumps(settings | ({"max_batch_size": 32, "max_batch_time": 0.002} if batching else {}))
        )
        return [environment("mlserver") / "bin/mlserver", "start", scratch], {"PYTHONPATH": str(PEERS)}

    return launch


def triton(scratch: Path, model: Path, port: int) -> tuple[list[Any], dict[str, str]]:
    folder = environment("triton")
    server = folder / "server/pytriton/tritonserver"
    stub = server / f"python_backend_stubs/3.{sys.version_info.minor}/triton_python_backend_stub"
    for program in (server / "bin/tritonserver", Path(shutil.copy(stub, server / "backends/python"))):
        program.chmod(0o755)
    (scratch / MODEL_NAME / "1").mkdir(parents=True)
    shutil.copy(PEERS / "triton_model.py", scratch / MODEL_NAME / "1/model.py")
    (scratch / MODEL_NAME / "config.pbtxt").write_text(
        'backend: "python" max_batch_size: 1024 dynamic_batching {} instance_group [{kind: KIND_CPU}]\n'
        'input [{name: "rows" data_type: TYPE_UINT8 dims: [28, 28]}] output [{name: '
        '"score" data_type: TYPE_FP32 dims: [1]}]'
    )
    options = {
        "model-repository": scratch,
        "backend-directory": server / "backends",
        "grpc-address": "127.0.0.1",
        "grpc-port": port,
        "allow-http": "false",
        "allow-metrics": "false",
    }
    variables = {
        "LD_LIBRARY_PATH": f"{folder}/server/nvidia_pytriton.libs:{sysconfig.get_config_var('LIBDIR')}",
        "PYTHONHOME": sys.base_prefix,
        "SCORER": str(model / "scorer.onnx"),
        "SCORER_PACKAGES": str(packages_of(folder)),
    }
    return [server / "bin/tritonserver", *(f"--{name}={value}" for name, value in options.items())], variables


@dataclass
class Running:
    address: str
    process: subprocess.Popen[bytes]
    first_answer: float  # seconds after launch

    def megabytes(self) -> float:
        """Resident, over the server's processes."""
        sizes = subprocess.run(
            ["ps", "-o", "rss=", "--sid", str(self.process.pid)], capture_output=True, check=True
        ).stdout
        return sum(map(int, sizes.split())) / 1024


@contextmanager
def running(
    launch: Launcher, model: Path, ask: Callable[[str], object], cores: Sequence[int] = (0,)
) -> Iterator[Running]:
    """`ask` makes one call, and raises until the server is up."""
    port = free_port()
    with TemporaryDirectory() as scratch, TemporaryDirectory() as logs, Path(logs, "log").open("w+") as log:
        command, variables = launch(Path(scratch), model, port)
        pinned = ["taskset", "-c", ",".join(map(str, cores)), *command]
        started = time.perf_counter()
        environ = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
        process = subprocess.Popen(pinned, env=environ, stdout=log, stderr=log, cwd=scratch, start_new_session=True)
        try:
            while True:
                try:
                    socket.create_connection(("127.0.0.1", port)).close()
                    ask(f"127.0.0.1:{port}")
                    break
                except Exception:
                    if process.poll() is not None or time.perf_counter() - started > 120:
                        print(Path(log.name).read_text(), file=sys.stderr)
                        raise
                    time.sleep(0.01)
            yield Running(f"127.0.0.1:{port}", process, time.perf_counter() - started)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            else:
                print(f"{command[0]} ended early:", Path(log.name).read_text()[-2000:], file=sys.stderr)
            process.wait()
