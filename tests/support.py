"""Real servers, made-up data and outside programs, for the tests."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import latentd
from latentd.rows import concatenate
from latentd_files.blocks import ReadPlan
from latentd_files.scanning import all_blocks, scan
from latentd_files.sources import FileOptions, find_sources
from latentd_training.data.given import open_data
from latentd_training.kinds.choice import read_as_its_kind
from latentd_training.settings import resolve_settings

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("LATENTD_DATA", ROOT.parent / "shared" / "data"))
LATENTD = [sys.executable, "-m", "latentd_cli"]


def shared(name):
    """A public data set or, as ../NAME, a folder beside them."""
    path = Path(os.path.normpath(DATA / name))
    return path if path.exists() else absent(f"{path} is not there")


def program(name):
    return shutil.which(name) or absent(f"{name} is not installed")


def absent(reason):
    """.ci/run installs every program and has the data, so there whatever is absent is a fault."""
    (pytest.fail if os.environ.get("LATENTD_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def run(*arguments, status=0, **options):
    done = subprocess.run([*LATENTD, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def http(url, body=None, headers=None, context=None):
    """The status and the body. The status is 0 if nothing listens."""
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, data, headers or {}), timeout=30, context=context
        ) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()
    except OSError:
        return 0, b""


def read_rows(path, **options):
    """`options` are those of a file, and of a plan."""
    stated = FileOptions(**{name: options.pop(name) for name in vars(FileOptions()) if name in options})
    blocks = all_blocks(find_sources([str(path)], options=stated), ReadPlan(**options))
    return concatenate(list(scan(lambda block, labels: block.rows, blocks)))


def dataset_of(data, earlier=None, **settings):
    """The data as training reads it."""
    return read_as_its_kind(open_data(data, *resolve_settings(settings, None, earlier)))


def pumps(count, seed=0):
    """A sensor log: flow and pressure follow speed, and the mode sets its range."""
    random = np.random.default_rng(seed)
    mode = random.choice(["idle", "normal", "boost"], count, p=[0.2, 0.6, 0.2])
    speed = (np.select([mode == "idle", mode == "normal"], [600, 1500], 2400) + random.normal(0, 80, count)).round()
    vibration = random.lognormal(0, 0.3, count).round(2)
    vibration[random.random(count) < 0.05] = np.nan
    return {
        "reading": np.arange(count),
        "serial": np.array([f"{seed}{index:06}-P" for index in range(count)], object),
        "taken": (np.datetime64("2024-01-01T00:00") + np.arange(count)).astype(str).astype(object),
        "mode": mode.astype(object),
        "speed": speed.astype(int),
        "flow": (speed / 30 + random.normal(0, 1, count)).round(1),
        "pressure": (speed / 500 + random.normal(0, 0.1, count)).round(2),
        "vibration": vibration,
        "valve open": random.random(count) < 0.7,
    }


def correlated(count, seed=0, columns=10):
    random = np.random.default_rng(seed)
    return np.sqrt(0.8) * random.normal(size=(count, 1)) + np.sqrt(0.2) * random.normal(size=(count, columns))


def assert_same_rows(got, wanted, **tolerance):
    if not isinstance(wanted, dict):
        got, wanted = {"rows": got}, {"rows": wanted}
    assert list(got) == list(wanted)
    for name, column in wanted.items():
        assert got[name].dtype == column.dtype, name
        if column.dtype.kind == "f":
            np.testing.assert_allclose(got[name], column, **{"rtol": 1e-5, "atol": 1e-6, **tolerance})
        else:
            assert got[name].tolist() == column.tolist(), name


class Server:
    """`latentd serve`, in a process of its own."""

    def __init__(self, *arguments, env=None, command=None):
        command = command or [*LATENTD, "serve", "--grpc-port=0", "--http-port=0", *map(str, arguments)]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={**os.environ, **(env or {})})
        self.lines = []
        self._reader = threading.Thread(
            target=lambda: [self.lines.append(line) for line in self.process.stderr], daemon=True
        )
        self._reader.start()
        eventually(lambda: '"grpc_port"' in self.log or not self._reader.is_alive(), 60)
        assert '"grpc_port"' in self.log, self.log
        self.ports = next(json.loads(line) for line in self.lines if '"grpc_port"' in line)
        self.address = f"127.0.0.1:{self.ports['grpc_port']}"
        self.url = f"http://127.0.0.1:{self.ports['http_port']}"

    @property
    def log(self):
        return "".join(self.lines)

    def client(self, model=None, **options):
        return latentd.Client(self.address, model, **options)

    def metric(self, name, **labels):
        port = self.ports.get("admin_port", self.ports["http_port"])
        families = text_string_to_metric_families(http(f"http://127.0.0.1:{port}/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"latentd_{name}" and labels.items() <= s.labels.items())

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        status = self.process.wait(40)
        self._reader.join()
        self.process.stderr.close()
        return status

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop(signal.SIGKILL)
