import os
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import hypothesis
import numpy as np
import pytest

import latentd
from latentd_training import train
from latentd_training.named_data import digits
from support import Server, correlated, eventually, free_port, http, program, pumps

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    # Hugging Face's cache stays where it is, so that a backbone is downloaded once.
    os.environ.setdefault("HF_HOME", os.path.expandvars("$HOME/.cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def images():
    return digits()[0]


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder of three models: a table, an array and conditional images."""
    folder = tmp_path_factory.mktemp("models")
    train(pumps(4000), folder / "pumps")
    train(correlated(10_000), folder / "array")
    train("digits", folder / "digits", conditional=True)
    return folder


@pytest.fixture(scope="session")
def table_model(models):
    return latentd.load(models / "pumps")


@pytest.fixture(scope="session")
def array_model(models):
    return latentd.load(models / "array")


@pytest.fixture(scope="session")
def image_model(models):
    return latentd.load(models / "digits")


@pytest.fixture(scope="session")
def heavy(tmp_path_factory):
    """A model that takes about a millisecond a row, and rows for it."""
    folder = tmp_path_factory.mktemp("heavy") / "heavy"
    rows = np.random.default_rng(0).integers(0, 256, (64, 32, 32), dtype=np.uint8)
    train(rows, folder, hidden=[128, 128], epochs=1)
    return folder, rows


@pytest.fixture(scope="session")
def server(models):
    with Server(models) as running:
        yield running


@pytest.fixture
def recorder():
    """An HTTP server that keeps the last body sent to each path."""

    class Recording(BaseHTTPRequestHandler):
        def do_POST(self):
            listener.bodies[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

        do_PUT = do_POST

    with HTTPServer(("127.0.0.1", 0), Recording) as listener:
        listener.bodies, listener.url = {}, f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield listener
        listener.shutdown()


class ObjectStore:
    def __init__(self, folder):
        self._folder = folder
        names = (
            "master.port",
            "master.port.grpc",
            "volume.port",
            "volume.port.grpc",
            "filer.port",
            "filer.port.grpc",
            "s3.port",
            "s3.port.grpc",
        )
        self._ports = {name: free_port() for name in names}
        self.url = f"http://127.0.0.1:{self._ports['s3.port']}"
        (folder / "s3.json").write_text(
            '{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],'
            ' "credentials": [{"accessKey": "test", "secretKey": "test-secret"}]}]}'
        )

    def start(self):
        options = {
            **self._ports,
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.config": self._folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "volume.preStopSeconds": 0,
        }
        command = [program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder)
        eventually(lambda: http(self.url)[0], 90)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def bucket(self):
        import pyarrow.fs

        name = f"test-{uuid.uuid4().hex[:8]}"
        self.files = pyarrow.fs.S3FileSystem(endpoint_override=self.url, region="us-east-1", allow_bucket_creation=True)
        self.files.create_dir(name)
        return name


@pytest.fixture(scope="session")
def object_store(tmp_path_factory):
    """SeaweedFS on loopback."""
    store = ObjectStore(tmp_path_factory.mktemp("s3"))
    store.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "ENDPOINT_URL": store.url,
            "REGION": "us-east-1",
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test-secret",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        yield store
    store.stop()
