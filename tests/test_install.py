"""The built wheel, installed away from the checkout with each set of extras."""

import subprocess
import sys
import tomllib

import pandas as pd
import pytest
from PIL import Image

from support import ROOT, Server, http, pumps


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_each_extra_gives_what_it_promises(wheel, models, server, tmp_path):
    def run(program, *arguments):
        return subprocess.run(
            [tmp_path / "env/bin" / program, *arguments], capture_output=True, text=True, cwd=tmp_path
        )

    def install(requirement):
        done = run("pip", "install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)
        assert done.returncode == 0, done.stderr

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    install(wheel)
    assert (
        run(
            "python", "-c", f"import latentd; print(latentd.Client({server.address!r}, 'digits').sample(2).rows.shape)"
        ).stdout
        == "(2, 8, 8)\n"
    )
    for command, extra in (("serve", '".[cpu]"'), ("train", '".[cpu,train]"')):
        refused = run("latentd", command)
        assert refused.returncode == 2 and f"pip install {extra}" in refused.stderr

    install(f"{wheel}[cpu]")
    subprocess.run([ROOT / "scripts/prune_environment.sh", tmp_path / "env"], check=True)  # as the image does
    assert run("python", "-c", "from pyarrow.fs import AzureFileSystem, GcsFileSystem, S3FileSystem").returncode == 0
    assert run("python", "-c", "import torch").returncode == 1
    assert run("latentd", "sample", models / "pumps", "--count=5", "--out=rows.csv").returncode == 0
    with Server(
        command=[tmp_path / "env/bin/latentd", "serve", models / "pumps", "--grpc-port=0", "--http-port=0"]
    ) as served:
        for model in (models / "pumps", f"grpc://{served.address}"):
            assert "Scored 5 rows" in run("latentd", "score", model, "rows.csv", "--out=scores.csv").stdout
    for command in (
        ["train", "rows.csv", "--out=m"],
        ["demo"],
        ["report", models / "pumps", "rows.csv", "--out=r.html"],
    ):
        refused = run("latentd", *command)
        assert refused.returncode == 2 and 'pip install ".[cpu,train]"' in refused.stderr
    assert '".[cpu,ray]"' in run("latentd", "score", models / "pumps", "rows.csv", "--out=o/", "--engine=ray").stderr
    assert sum(file.stat().st_size for file in (tmp_path / "env").rglob("*") if not file.is_symlink()) < 400e6


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest versions have no wheels for this Python")
def test_the_lowest_allowed_versions_work(wheel, models, table_model, images, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    named = [
        *project["dependencies"],
        *(r for extra in ("runtime", "cpu") for r in project["optional-dependencies"][extra]),
    ]
    lowest = [requirement.replace(">=", "==") for requirement in named if not requirement.startswith("latentd")]
    python = tmp_path / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", wheel, *lowest]
    subprocess.run(install, check=True)

    def run(*arguments):
        done = subprocess.run([python, "-m", "latentd_cli", *arguments], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    rows = pd.DataFrame(pumps(50))
    rows.to_csv(tmp_path / "in.csv", sep=";", index=False)
    rows.to_parquet(tmp_path / "in.parquet")
    rows.to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    rows.to_excel(tmp_path / "in.xlsx", index=False)
    Image.fromarray(images[0]).save(tmp_path / "digit.png")
    assert "--device" in run("serve", "--help") and "Scored 1 " in run(
        "score", models / "digits", "digit.png", "--out=o.csv"
    )
    with Server(command=[python, "-m", "latentd_cli", "serve", models, "--grpc-port=0", "--http-port=0"]) as served:
        for model, out in ((models / "pumps", "parts/"), (f"grpc://{served.address}/pumps", "scores.parquet")):
            run("score", model, "in.*", "--explain=1", "--keep=serial", "--out", out)
            scores = pd.read_parquet(tmp_path / out)["score"].tolist()
            assert scores == pytest.approx(table_model.score(rows).score.tolist() * 4, rel=1e-3, abs=1e-4)
        sampled = http(f"{served.url}/v2/models/pumps/infer", {"parameters": {"operation": "sample", "count": 1}})
        assert sampled[0] == 200 and served.metric("rows_total") == 201
