"""The built wheel, installed away from the checkout with each set of extras."""

import subprocess
import sys

import pytest

from support import ROOT, Server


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
