"""What runs inside a process whose CUDA is the stand-in: its memory is the host's, and its kernels do nothing."""

import ctypes
import json
import os
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import latentd
from latentd_runtime.cuda.driver import PROVIDER, require_cuda
from latentd_runtime.cuda.sessions import PROVIDERS, open_on_cuda, padded_sizes
from latentd_runtime.cuda.trials import Trial, make_trials
from latentd_runtime.folder import read_folder
from latentd_runtime.sessions import BATCH_AXIS, ort, session_options


def trusted():
    """The stand-in's values mean nothing, so it would never pass a trial."""
    return mock.patch.object(Trial, "differing", lambda trial, results: [])


def counter(name):
    return ctypes.c_size_t.in_dll(ctypes.CDLL("libcudart.so.13"), f"null_{name}").value


def operators_off_cuda(folder):
    """For each graph of the folder, the operators that fall to the CPU at any of the batch sizes."""
    require_cuda()
    files, strays = read_folder(folder), {}
    for name, trial in make_trials(files.graphs, {}, 1).items():
        strays[name] = set()
        for size in padded_sizes(files.manifest.batch_rows):
            feed = {key: np.resize(array, (size, *array.shape[1:])) for key, array in trial.inputs.items()}
            try:
                open_on_cuda(files.graphs[name], size).run(None, feed)
            except Exception as error:
                strays[name] |= _profiled_on_the_cpu(files.graphs[name], size, feed) or {str(error)}
    return strays


def _profiled_on_the_cpu(graph, size, feed):
    with tempfile.TemporaryDirectory() as folder:
        options = session_options()
        options.add_free_dimension_override_by_name(BATCH_AXIS, size)
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = ort.InferenceSession(graph, options, PROVIDERS)
        session.run(None, feed)
        nodes = [event.get("args") or {} for event in json.loads(Path(session.end_profiling()).read_text())]
    return {node["op_name"] for node in nodes if node.get("provider", PROVIDER) != PROVIDER}


def footprint(folder):
    """What a model takes of the device, once loaded and once every stage has run at every batch size."""
    live, facts = weakref.WeakSet(), {}

    def opened(graph, batch):
        live.add(session := open_on_cuda(graph, batch))
        return session

    def run_all():
        for size in model.graphs.batch_sizes:
            for work in map(model.prepare, model.example_calls(size)):
                work.stage.run(work.inputs)

    with trusted(), mock.patch("latentd_runtime.cuda.sessions.open_on_cuda", opened):
        model = latentd.load(folder, device="cuda")
        facts["sessions when loaded"] = len(live)
        run_all()
        facts["sessions"], facts["peak MiB"] = len(live), counter("peak_bytes") / 2**20
        syncs, launches = counter("device_syncs"), counter("launches")
        run_all()
        facts["device syncs"], facts["launches"] = counter("device_syncs") - syncs, counter("launches") - launches
    model = None
    return {**facts, "sessions when dropped": len(live)}


def scored_in_a_fork(folder, device):
    """What the child of a process that has loaded the model on CUDA gets: its device, or the error."""
    with trusted():
        model = latentd.load(folder, device=device)
    reading, writing = os.pipe()
    if not os.fork():
        try:
            model.answer(model.example_calls(1)[0])
            os.write(writing, model.device.encode())
        except latentd.Error as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as answer:
        return model.device, answer.read()


def loaded_at_once(folder):
    """The devices of models that load at the same time, in a program that has a shared arena of its own."""
    memory = ort.OrtMemoryInfo("Cuda", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator_v2(PROVIDER, memory, {}, ort.OrtArenaCfg({}))
    with trusted(), ThreadPoolExecutor(3) as pool:
        return [model.device for model in pool.map(latentd.load, [folder] * 3)]
