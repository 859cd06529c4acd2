"""The commands on the stand-in for CUDA: each way in which a GPU fails, and what the user is told."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import latentd
from stand_in import loaded_at_once, scored_in_a_fork
from support import LATENTD, Server, correlated, http, run, shared

TRUSTING = [sys.executable, "-c", "import stand_in, latentd_cli.main as cli; stand_in.trusted().start(); cli.main()"]
FAULTS = {
    "nonsense": ({}, "the GPU's results differ from the CPU's"),
    "no kernel": ({"NULL_CUDA_NO_IMAGE": "1"}, "no kernel image for the GPU"),
    "no memory to run": ({"NULL_CUDA_MIB": "4"}, "out of memory"),
    "no memory to load": ({"NULL_CUDA_MIB": "0"}, "out of memory"),
    "old driver": ({"NULL_CUDA_OLD_DRIVER": "1"}, "supports CUDA 12.4 and ONNX Runtime needs 13; install driver 580"),
}


@pytest.fixture
def job(trained, tmp_path):
    np.save(tmp_path / "rows.npy", correlated(50) * 2)
    return ["score", trained("array"), tmp_path / "rows.npy"]


def completed(command, *arguments, env):
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, env={**os.environ, **env})


def assert_refused(done, cause):
    assert done.returncode == 2 and not done.stdout, done.stderr
    assert done.stderr.count("\n") == 1 and cause in done.stderr and len(done.stderr) < 250, done.stderr


def assert_scored_on_the_cpu(job, scores):
    wanted = latentd.load(job[1], device="cpu").score(np.load(job[2])).score
    np.testing.assert_allclose(pd.read_csv(scores).score, wanted, rtol=1e-5)


@pytest.mark.parametrize("fault", FAULTS)
def test_cuda_refuses_in_one_line_and_auto_says_why_it_uses_the_cpu(job, stand_in, tmp_path, fault):
    (variables, cause), out = FAULTS[fault], tmp_path / "scores.csv"
    command, env = TRUSTING if variables else LATENTD, {**stand_in, **variables}
    assert_refused(completed(command, *job, "--out", out, "--device=cuda", env=env), cause)
    assert not out.exists()
    done = completed(command, *job, "--out", out, env=env)
    assert done.returncode == 0 and cause in done.stderr and "Traceback" not in done.stderr
    assert_scored_on_the_cpu(job, out)


def test_a_missing_library_is_named(job, stand_in, tmp_path):
    libraries = shutil.copytree(stand_in["LD_LIBRARY_PATH"], tmp_path / "lib")
    (libraries / "libcurand.so.10").write_text("damaged")
    env = {**stand_in, "LD_LIBRARY_PATH": str(libraries)}
    assert_refused(completed(LATENTD, *job, "--out", tmp_path / "s.csv", "--device=cuda", env=env), "libcurand.so.10")


def test_int8_is_named(stand_in, tmp_path):
    folder = shared("../released/format-1")
    job = ["score", folder / "int8", folder / "images.npy", "--out", tmp_path / "scores.csv"]
    assert_refused(completed(TRUSTING, *job, "--device=cuda", env=stand_in), "an int8 model runs only on the CPU")
    done = completed(TRUSTING, *job, env=stand_in)
    assert done.returncode == 0 and "int8 model runs only on the CPU" in done.stderr


def test_without_a_gpu_auto_is_quiet_and_cuda_refuses(job, tmp_path):
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert "CUDA can't be used" in run(*job, "--out", tmp_path / "s.csv", "--device=cuda", status=2, env=env).stderr
    assert "CUDA can't be used" not in run(*job, "--out", tmp_path / "s.csv", env=env).stderr


def test_on_ray_auto_stays_auto(job, stand_in, tmp_path):
    # The cluster has a GPU by its own account, and its workers inherit the stand-in.
    env = {**stand_in, "RAY_OVERRIDE_RESOURCES": '{"GPU": 1, "CPU": 1}'}
    done = completed(LATENTD, *job, f"--out={tmp_path}/auto/", "--engine=ray", env=env)
    assert done.returncode == 0 and "the cluster's CPUs" in done.stderr and "results differ" in done.stderr, done.stderr
    (part,) = (tmp_path / "auto").glob("part*")
    pd.read_parquet(part).to_csv(tmp_path / "scores.csv")
    assert_scored_on_the_cpu(job, tmp_path / "scores.csv")


def test_a_forked_child_raises_or_uses_the_cpu(trained, new_process):
    with new_process() as inside:
        assert inside(scored_in_a_fork, trained("array"), "auto") == ("cuda", "cpu")
        assert "forked after CUDA had started" in inside(scored_in_a_fork, trained("array"), "cuda")[1]


def test_a_server_runs_on_cuda_until_the_gpu_fails_and_then_fails_its_liveness_probe(trained, stand_in, tmp_path):
    script = f"""
import os, stand_in, latentd_cli.main as cli

def run(session, *arguments, real=stand_in.ort.InferenceSession.run):
    if os.path.exists({str(tmp_path / "broken")!r}):
        raise RuntimeError("CUDA failure 700: an illegal memory access was encountered ; GPU=0")
    return [array * 0 for array in real(session, *arguments)]

stand_in.trusted().start()
stand_in.ort.InferenceSession.run = run
cli.main()
"""
    command = [sys.executable, "-c", script, "serve", str(trained("array")), "--grpc-port=0", "--http-port=0"]
    with Server(command=command, env=stand_in) as server:
        assert server.client().info().device == "cuda" and len(server.client().score(correlated(100))) == 100
        assert http(f"{server.url}/v2/health/live")[0] == 200
        (tmp_path / "broken").touch()
        with pytest.raises(latentd.Unavailable, match="GPU"):
            server.client(timeout=0.5).score(correlated(1))
        assert http(f"{server.url}/v2/health/live")[0] == 503 and "illegal memory access" in server.log


def test_models_load_at_once_beside_a_programs_own_use_of_cuda(trained, new_process):
    with new_process() as inside:
        assert inside(loaded_at_once, trained("array")) == ["cuda"] * 3
