import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import latentd
from latentd.client import connection, stream
from support import Server, correlated, eventually, free_port, pumps


def test_concurrent_calls_are_merged_and_each_gets_its_own_rows(server, array_model):
    rows, sizes = correlated(3000, seed=1), np.random.default_rng(0).integers(0, 6, 1000)
    pieces = np.split(rows, np.cumsum(sizes))[:-1]
    before = server.metric("batch_rows_count", model="array"), server.metric("requests_total", model="array", code="OK")

    async def call_all():
        async with latentd.AsyncClient(server.address, "array") as client:
            return await asyncio.gather(*map(client.score, pieces))

    results = asyncio.run(call_all())
    assert [len(result) for result in results] == sizes.tolist()
    np.testing.assert_allclose(
        np.concatenate([r.score for r in results]), array_model.score(rows[: sizes.sum()]).score, rtol=1e-5
    )
    assert server.metric("batch_rows_count", model="array") - before[0] < 100
    assert server.metric("requests_total", model="array", code="OK") - before[1] == 1000


def test_a_bad_call_fails_alone(server, table_model):
    records = pd.DataFrame(pumps(60, seed=1)).to_dict("records")
    wanted = table_model.score(records).score
    records[7]["flow"], records[30]["mode"] = "text", "\ud800"

    async def call_all():
        client = latentd.AsyncClient(server.address, "pumps")
        return await asyncio.gather(*(client.score([record]) for record in records), return_exceptions=True)

    for row, result in enumerate(asyncio.run(call_all())):
        if row in (7, 30):
            assert isinstance(result, latentd.InvalidInput) and result.row in (0, None)
        else:
            assert result.score[0] == pytest.approx(wanted[row], rel=1e-5)


def test_threads_share_one_client(server, image_model, images):
    with server.client("digits") as client, ThreadPoolExecutor(32) as threads:
        means = list(threads.map(lambda row: client.encode(images[row : row + 1]).mean[0], range(600)))
    np.testing.assert_allclose(means, image_model.encode(images[:600]).mean, rtol=1e-4, atol=1e-5)


def test_a_call_past_the_message_limit_is_split_and_errors_keep_their_row(server, array_model):
    rows = np.tile(correlated(1000, seed=2), (900, 1))
    with server.client("array") as client:
        np.testing.assert_allclose(
            client.encode(rows).mean[-1000:], array_model.encode(rows[:1000]).mean, rtol=1e-4, atol=1e-5
        )
        rows[[20_001, 20_500, 25_000], 3] = np.inf
        with pytest.raises(latentd.InvalidInput) as raised:
            client.score(rows)
    assert (raised.value.row, raised.value.column) == (20_001, "3")


def test_an_async_client_outlives_its_event_loop(server):
    client = latentd.AsyncClient(server.address, "array")
    assert [len(asyncio.run(client.sample(3)).rows) for _ in range(2)] == [3, 3]
    assert [model.name for model in asyncio.run(client.models())] == ["array", "digits", "pumps"]


def test_streams_are_renewed_without_a_failed_call(server, monkeypatch):
    monkeypatch.setattr(stream, "LIFETIME", 0.01)
    with server.client("array") as client:
        assert all(len(client.score(correlated(2))) == 2 for _ in range(300))


def test_deadlines_and_cancellations_drop_the_work(heavy):
    folder, rows = heavy
    many = np.tile(rows, (400, 1, 1))

    async def cancel(address):
        client = latentd.AsyncClient(address)
        call = asyncio.create_task(client.score(many))
        await asyncio.sleep(0.3)
        call.cancel()
        return await client.score(rows[:1])

    with Server(folder, "--threads=1", "--max-queued-rows=100000") as server:
        with pytest.raises(latentd.DeadlineExceeded):
            server.client(timeout=0.2).score(many)
        assert len(asyncio.run(cancel(server.address))) == 1
        eventually(lambda: server.metric("pending_rows") == 0)
        assert server.metric("batch_rows_sum") < 4096


def test_a_quick_call_is_not_held_behind_slow_ones(heavy):
    folder, rows = heavy

    async def overtake(address):
        async with latentd.AsyncClient(address) as client:
            slow = []
            for count in (40, 41, 42):  # each in a message of its own
                slow.append(asyncio.create_task(client.score(np.tile(rows, (count, 1, 1)))))
                await client.info()
            assert not any(call.done() for call in slow)
            for call in slow:
                call.cancel()

    with Server(folder, "--threads=1", "--max-queued-rows=100000") as server:
        asyncio.run(overtake(server.address))


@pytest.mark.parametrize("distinct", [3, 127, 300])
@pytest.mark.parametrize("dtype", [object, "string"])
def test_text_and_its_gaps_cross_the_wire_unchanged(server, distinct, dtype):
    frame = pd.DataFrame(pumps(600, seed=1))
    cells = [None, np.nan, *(f"mode \N{DEGREE SIGN}{row % distinct}" for row in range(598))]
    frame["mode"] = pd.Series(cells, dtype=dtype)
    with server.client("pumps") as client:
        causes = client.score(frame, explain=99).causes
    observed = [next(cause.observed for cause in row if cause.column == "mode") for row in causes]
    assert observed == [None, None, *cells[2:]]


def test_no_server_is_unavailable_and_a_restarted_one_is_found(models, monkeypatch):
    port = free_port()
    client = latentd.Client(f"127.0.0.1:{port}")
    with monkeypatch.context() as patch, pytest.raises(latentd.Unavailable, match=str(port)):
        patch.setattr(connection, "PATIENCE", 0.2)
        client.sample(1)
    with pytest.raises(latentd.Unavailable):
        latentd.Client(f"127.0.0.1:{port}", timeout=0.3).sample(1)
    for _ in range(2):
        with Server(models / "array", f"--grpc-port={port}"):
            assert len(client.sample(1).rows) == 1
    client.close()
    with pytest.raises(latentd.Unavailable, match="closed"):
        client.sample(1)


def test_two_addresses_hide_a_killed_server(models, array_model):
    rows, stop = correlated(5, seed=3), threading.Event()
    wanted = array_model.score(rows).score

    def call_until_stopped(client):
        while not stop.is_set():
            np.testing.assert_allclose(client.score(rows).score, wanted, rtol=1e-5)

    with Server(models / "array") as first, Server(models / "array") as second, ThreadPoolExecutor(8) as threads:
        client = latentd.Client([first.address, second.address])
        callers = [threads.submit(call_until_stopped, client) for _ in range(8)]
        try:
            eventually(lambda: first.metric("rows_total") and second.metric("rows_total"))
            first.stop(signal.SIGKILL)
            before = second.metric("rows_total")
            time.sleep(0.5)
            assert second.metric("rows_total") > before
        finally:
            stop.set()
        assert [caller.exception() for caller in callers] == [None] * 8
