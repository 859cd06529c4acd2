import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from gpu_check import KINDS, train_kind
from support import DATA, ROOT, absent

FOLDER = Path(os.environ.get("LATENTD_CUDA_STAND_IN", ROOT / ".venv-tools" / "cuda"))


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A kind's model folder, trained on the CPU."""

    @functools.cache
    def folder_of(kind):
        folder = tmp_path_factory.mktemp("kind") / "model"
        train_kind(kind, folder, "cpu", epochs=2)
        return folder

    return folder_of


@pytest.fixture(scope="session")
def stand_in():
    """The variables that give a new process the stand-in for CUDA, and the real onnxruntime-gpu."""
    if not (FOLDER / "lib").exists():
        if not (DATA.parent / "tools" / "null-cuda").exists():
            pytest.skip(f"the stand-in for CUDA is not in {DATA.parent / 'tools'}")
        absent("the stand-in for CUDA is not built: run scripts/build_cuda_stand_in.sh")
    # Preloaded, because PyTorch would find the real ones by their paths.
    libraries = ("libcuda.so.1", "libcudart.so.13", "libcublasLt.so.13", "libcublas.so.13", "libcudnn.so.9")
    return {
        "LD_LIBRARY_PATH": str(FOLDER / "lib"),
        "LD_PRELOAD": " ".join(str(FOLDER / "lib" / name) for name in libraries),
        "PYTHONPATH": f"{FOLDER / 'wheels'}:{ROOT / 'tests'}",
    }


@pytest.fixture(scope="session")
def new_process(stand_in):
    """Starts a process on the stand-in, and gives a function that calls those of tests/stand_in.py there."""

    @contextmanager
    def started(**variables):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            with mock.patch.dict(os.environ, {**stand_in, **variables}), pytest.MonkeyPatch.context() as patch:
                patch.syspath_prepend(FOLDER / "wheels")  # a spawned process takes its parent's path
                pool.submit(int).result()
            yield lambda function, *arguments: pool.submit(function, *arguments).result(120)

    return started


@pytest.fixture(scope="session")
def inside(new_process):
    with new_process() as call:
        yield call
