import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest

import latentd
from latentd_runtime import sessions
from latentd_runtime.workers import shared_map
from support import correlated


def test_a_graph_opens_only_when_it_is_used(models, monkeypatch):
    opened, real = [], sessions.open_session
    monkeypatch.setattr(sessions, "open_session", lambda graph, threads: opened.append(graph) or real(graph, threads))
    model = latentd.load(models / "array", device="cpu")
    assert not opened
    model.encode(correlated(3)), model.encode(correlated(3))
    assert opened == [model.files.graphs["encoder.onnx"]]


def test_models_share_their_threads(models):
    before, rows = threading.active_count(), correlated(3000)
    loaded = [latentd.load(models / "array", device="cpu", threads=3) for _ in range(8)]
    wanted = latentd.load(models / "array", device="cpu", threads=1).score(rows).score
    for model in loaded:
        np.testing.assert_array_equal(model.score(rows).score, wanted)
    assert threading.active_count() <= before + 2


def test_work_does_not_wait_for_threads_that_others_hold():
    holding, done = threading.Barrier(3), threading.Event()
    other = threading.Thread(target=shared_map, args=(lambda _: (holding.wait(10), done.wait(20)), range(2), 2))
    other.start()
    holding.wait(10)
    assert shared_map(str, range(5), 2) == list("01234") and other.is_alive()
    done.set()
    other.join()


@pytest.mark.parametrize("failing", range(4))
def test_an_error_on_any_thread_reaches_the_caller(failing):
    with pytest.raises(ZeroDivisionError):
        shared_map(lambda item: 1 / (item - failing), range(4), 3)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
@pytest.mark.parametrize("batch_rows", [1, 64], ids=["ONNX Runtime's threads", "shared threads"])
def test_a_model_works_after_a_fork(models, batch_rows):
    script = f"""
import os, signal, sys, numpy as np
from latentd_runtime.folder import read_folder
from latentd_runtime.model import Model

files = read_folder({str(models / "array")!r})
files.manifest.batch_rows = {batch_rows}
model, rows = Model(files, device="cpu", threads=2), np.random.default_rng(0).normal(size=(500, 10))
wanted = model.score(rows).score
model.graphs._lock.acquire()  # as if another thread were opening a graph
if not os.fork():
    signal.alarm(30)
    same = (model.score(rows).score == wanted).all() and len(model.encode(rows)) == 500
    del model
    sys.exit(0 if same else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
