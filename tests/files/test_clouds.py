"""Google's and Azure's stores, as emulators on loopback. Each has its endpoint and credentials stated, so no client
asks a cloud's metadata address for them."""

import base64
import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import latentd
from latentd_files.clouds import file_system
from latentd_files.locations import locate
from support import absent, eventually, free_port, http, pumps, run

AZURITE = Path(__file__).parent / "emulators/node_modules/.bin/azurite-blob"


@contextlib.contextmanager
def emulator(command, port, folder):
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as process:
        try:
            eventually(lambda: http(f"http://127.0.0.1:{port}/")[0], 60)
            yield
        finally:
            process.kill()


@pytest.fixture
def google(tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    options = ["--host=127.0.0.1", f"--port={port}", "--in-memory", "--default-bucket=lake"]
    with emulator([sys.executable, "-m", "gcp_storage_emulator", "start", *options], port, tmp_path):
        yield "gs://lake"


@pytest.fixture
def azure(tmp_path, monkeypatch):
    if not AZURITE.exists():
        absent(f"Azurite is not installed: npm install --prefix {AZURITE.parents[2]}")
    port, key = free_port(), base64.b64encode(b"a key for tests").decode()
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"plant:{key}")
    settings = f"AccountName=plant;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/plant;"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", settings)
    options = ["--blobHost=127.0.0.1", f"--blobPort={port}", "--disableTelemetry", "--skipApiVersionCheck"]
    with emulator([AZURITE, *options, "--inMemoryPersistence"], port, tmp_path):
        file_system("az://lake").create_dir("lake")
        assert locate("abfss://lake@plant.dfs.core.windows.net/none").entries() == []
        yield "az://lake"


@pytest.mark.parametrize("cloud", ["google", "azure"])
def test_models_inputs_and_outputs_live_in_the_store(cloud, request, models, table_model):
    root, rows = request.getfixturevalue(cloud), pd.DataFrame(pumps(300, seed=1))
    locate(f"{root}/in/a.csv").write_bytes(rows[:100].to_csv(index=False).encode())
    locate(f"{root}/in/day=2/b.parquet").write_bytes(rows[100:].to_parquet(index=False))
    run("export", models / "pumps", f"--out={root}/models/pumps")
    assert latentd.load(f"{root}/models/pumps").version == table_model.version

    job = ["score", f"{root}/models/pumps", f"{root}/in/", f"--out={root}/out/"]
    run(*job)
    assert "This run did 0 " in run(*job).stdout
    parts = [pq.read_table(file.open()) for file in locate(f"{root}/out").entries() if file.name.startswith("part")]
    scores = np.concatenate([part["score"] for part in parts])
    np.testing.assert_allclose(scores, table_model.score(rows).score, rtol=1e-5)
    assert "no such file" in run("score", models / "pumps", f"{root}/none.csv", f"--out={root}/x.csv", status=2).stderr
