import asyncio
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import latentd
from latentd_runtime.folder import read_folder, write_folder
from latentd_service.crew import Crew
from latentd_service.engine.watcher import Watcher
from latentd_service.settings import ServerOptions
from latentd_training import train
from support import Server, correlated, eventually, http, run

QUICKLY = "--reload-interval=0.02"


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    return [(folder / str(seed), train(correlated(300), folder / str(seed), seed=seed, epochs=5)) for seed in range(2)]


def point(link, target):
    """As Kubernetes updates a volume."""
    link.with_name("..new").symlink_to(target)
    link.with_name("..new").replace(link)


def test_a_hundred_swaps_under_load_fail_no_call_and_mix_no_versions(versions, tmp_path):
    rows, stop = correlated(9000, seed=1), threading.Event()  # enough rows to be split
    wanted = {model.version: model.score(rows).score for _, model in versions}
    point(tmp_path / "..data", versions[0][0])
    (tmp_path / "live").symlink_to("..data")

    def call_until_stopped(client, count):
        seen = set()
        while not stop.wait(count / 100_000):
            result = client.score(rows[:count])
            np.testing.assert_allclose(result.score, wanted[result.model_version][:count], rtol=1e-5)
            seen.add(result.model_version)
        return seen

    with (
        Server(tmp_path, QUICKLY, "--workers=1") as server,
        server.client("live") as client,
        ThreadPoolExecutor(3) as threads,
    ):
        callers = [threads.submit(call_until_stopped, client, count) for count in (1, 50, len(rows))]
        try:
            for swap in range(1, 101):
                if swap == 30:
                    early = server.metric("process_resident_memory_bytes")
                folder, model = versions[swap % 2]
                point(tmp_path / "..data", folder)
                eventually(lambda model=model: client.info().model_version == model.version)
        finally:
            stop.set()
        assert [caller.result() for caller in callers] == [set(wanted)] * 3
        assert [model.name for model in client.models()] == ["live"]
        eventually(lambda: server.metric("process_resident_memory_bytes") < early + 15e6)


def test_a_large_call_uses_one_version_while_replicas_differ(versions):
    rows = correlated(60_000, seed=1)
    with Server(versions[0][0]) as old, Server(versions[1][0]) as new:
        client = latentd.Client([old.address, new.address])
        eventually(lambda: len({client.info().model_version for _ in range(20)}) == 2)
        result = client.score(rows)
    (model,) = (model for _, model in versions if model.version == result.model_version)
    np.testing.assert_allclose(result.score, model.score(rows).score, rtol=1e-5)


def test_models_come_break_mend_and_go(versions, tmp_path):
    (first, one), (second, two) = versions
    with Server(tmp_path, QUICKLY) as server, server.client("a") as client:
        assert http(f"{server.url}/v2/health/ready")[0] == 503
        write_folder(tmp_path / "a", read_folder(first), {}, overwrite=False)
        eventually(client.models)
        shutil.copy(second / "scorer.onnx", tmp_path / "a")
        eventually(lambda: server.metric("model_load_failed", model="a"))
        assert client.sample(1).model_version == one.version and "checksum" in server.log

        (tmp_path / "a").rename(tmp_path / ".away")
        time.sleep(0.5)
        assert client.sample(1).model_version == one.version
        write_folder(tmp_path / "a", read_folder(second), {}, overwrite=False)
        eventually(lambda: client.info().model_version == two.version)
        assert not server.metric("model_load_failed")

        shutil.rmtree(tmp_path / "a")
        eventually(lambda: not client.models())
        with pytest.raises(latentd.ModelNotFound):
            client.sample(1)


def test_a_server_with_nothing_to_serve_refuses_to_start(versions, tmp_path):
    assert "model.json" in run("serve", tmp_path / "absent", status=2).stderr
    assert "two models" in run("serve", *(f"same={folder}" for folder, _ in versions), status=2).stderr


@pytest.mark.parametrize("by_link", [True, False])
def test_a_rollback_is_seen_though_the_change_came_between_a_look_and_a_read(versions, tmp_path, monkeypatch, by_link):
    live, other = tmp_path / "live", tmp_path / "other"
    for place, (folder, _) in zip((live, other), versions, strict=True):
        place.symlink_to(folder) if by_link else shutil.copytree(folder, place)
    crew = Crew(ServerOptions([], threads=1))
    watcher = Watcher([f"live={live}"], crew.first.registry, crew.publish)

    def exchange():
        for source, target in ((live, tmp_path / "away"), (other, live), (tmp_path / "away", other)):
            source.rename(target)

    def look_and_then_exchange(starting):
        monkeypatch.undo()
        found = watcher._scan(starting)
        exchange()
        return found

    async def served_after_a_rollback():
        await watcher.start()
        exchange()
        await watcher.refresh()
        return crew.first.registry.find("live").current.model.version

    monkeypatch.setattr(watcher, "_scan", look_and_then_exchange)
    assert asyncio.run(served_after_a_rollback()) == versions[0][1].version
