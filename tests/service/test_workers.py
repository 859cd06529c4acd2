"""Several processes as one server, and connections that come to an end."""

import json
import os
import shutil
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from latentd.wire import latent_service_pb2 as pb
from latentd_runtime.cores import usable_cores
from support import Server, correlated, eventually, http

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers need Linux")

SAMPLE = pb.SampleRequest(count=1)


def connection(server, method="Sample"):
    channel = grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)])
    answer = getattr(pb, f"{method}Response").FromString
    return channel.unary_unary(f"/latentd.v1.LatentService/{method}", lambda m: m.SerializeToString(), answer)


def others(server):
    tasks = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    return [int(number) for task in tasks for number in task.read_text().split()]


def sockets_of(pid):
    return sum("socket" in os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir())


def test_workers_share_one_version_one_set_of_metrics_and_the_tokens(models, tmp_path):
    (tmp_path / "live").symlink_to(models / "array")
    (tmp_path / "tokens").write_text("first")
    options = "--workers=2", "--reload-interval=0.02", f"--token-file={tmp_path}/tokens"
    with Server(tmp_path / "live", *options) as server:
        (other,) = others(server)
        idle, token = sockets_of(other), [("authorization", "Bearer first")]
        calls = [connection(server) for _ in range(24)]
        seen = [call(SAMPLE, metadata=token).model_version for call in calls]
        assert idle < sockets_of(other) < idle + 24
        for name in ("pumps", "digits", "array"):
            (tmp_path / "next").symlink_to(models / name)
            (tmp_path / "next").replace(tmp_path / "live")
            old, started = seen[-1], len(seen)
            while seen[-1] == old or seen[-48:].count(seen[-1]) < 48:
                seen.append(calls[len(seen) % 24](SAMPLE, metadata=token).model_version)
            since = seen[started:]
            assert since == sorted(since, key=lambda version: version != old)  # never back to the old one
        for _ in range(8):  # each on a new connection, and so from either worker
            assert server.metric("requests_total", code="OK") == server.metric("rows_total") == len(seen)
        assert [server.metric(name) for name in ("workers", "model_info", "false_alarm_rate")] == [2, 1, 0.01]

        (tmp_path / "tokens").write_text("second")
        eventually(lambda: all(call.future(SAMPLE, metadata=token).exception() for call in calls))

        os.kill(other, signal.SIGKILL)
        eventually(lambda: others(server) not in ([], [other]) and server.metric("workers") == 2)
        assert server.metric("rows_total") >= len(seen)
        assert all(connection(server)(SAMPLE, metadata=[("authorization", "Bearer second")]) for _ in range(16))
        (other,) = others(server)
        assert server.stop() == 0 and not Path(f"/proc/{other}").exists()


@pytest.mark.skipif(usable_cores() < 2, reason="there is only one core")
def test_a_worker_joins_a_busy_server_and_ends_with_it(models):
    script = "from latentd_service import crew; from latentd_cli.main import main; crew._BUSY = 0.03; main()"
    command = [sys.executable, "-c", script, "serve", str(models / "array"), "--grpc-port=0", "--http-port=0"]
    with Server(command=command, env={"LATENTD_THREADS": "2", "LATENTD_DEVICE": "cpu"}) as server:
        time.sleep(1.5)
        assert not others(server)
        call = connection(server)
        eventually(lambda: all(call(SAMPLE) for _ in range(200)) and server.metric("workers") == 2, 60)
        assert all(call(SAMPLE) for _ in range(200))
        (other,) = others(server)
    status = Path(f"/proc/{other}/status")
    eventually(lambda: not status.exists() or "zombie" in status.read_text())


def test_connections_age_without_losing_a_call_or_a_stream(models):
    def call_for_a_while(_):
        call, until = connection(server), time.monotonic() + 3
        while time.monotonic() < until:
            call(SAMPLE)

    # Not shorter, because gRPC sends a refused call again just once, and must find the next connection open.
    with Server(models / "array", "--max-connection-age=0.7", "--workers=1") as server:
        idle, done = sockets_of(server.process.pid), threading.Event()
        item = pb.StreamRequest(items=[pb.Item(sample=SAMPLE)]).SerializeToString()

        def requests():
            done.wait(30)
            yield item

        with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(4) as threads:
            states = []
            channel.subscribe(states.append)
            stream = channel.stream_stream("/latentd.v1.LatentService/Stream")(requests())
            list(threads.map(call_for_a_while, range(4)))
            done.set()
            assert len(list(stream)) == 1
            assert grpc.ChannelConnectivity.IDLE in states[1:]  # it was asked to reconnect
        eventually(lambda: sockets_of(server.process.pid) <= idle + 2)
        assert len(server.lines) == 2


def test_sigterm_waits_for_a_body_that_is_still_arriving(models, array_model):
    rows, go_on = correlated(1), threading.Event()
    body = json.dumps({"inputs": [{"name": "rows", "datatype": "FP64", "shape": [1, 10], "data": rows.tolist()}]})

    def late():
        go_on.wait(30)
        yield SAMPLE.SerializeToString()

    with Server(models / "array", "--admin-port=0") as server, grpc.insecure_channel(server.address) as channel:
        caller = socket.create_connection(("127.0.0.1", server.ports["http_port"]), 30)
        head = f"POST /v2/models/array/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
        caller.sendall((head + body[0]).encode())
        call = channel.stream_unary("/latentd.v1.LatentService/Sample").future(late())
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        next(watch)
        time.sleep(0.2)
        server.process.terminate()
        assert list(watch) == [b"\x08\x02"]  # NOT_SERVING, and then its end
        assert http(f"http://127.0.0.1:{server.ports['admin_port']}/v2/health/ready")[0] == 503
        caller.sendall(body[1:].encode())
        go_on.set()
        answer = json.loads(caller.makefile("rb").read().partition(b"\r\n\r\n")[2])
        assert answer["outputs"][0]["data"] == pytest.approx(array_model.score(rows).score.tolist())
        assert call.code() == grpc.StatusCode.OK and server.process.wait(10) == 0


def test_models_cost_no_threads_and_give_their_memory_back(models, tmp_path):
    for index in range(40):
        shutil.copytree(models / "digits", tmp_path / f"m{index}")
    with Server(tmp_path, "--reload-interval=0.1", "--workers=1") as server:
        assert len(list(Path(f"/proc/{server.process.pid}/task").iterdir())) < 16 + 2 * os.cpu_count()
        with Server(tmp_path / "m0") as small:
            least, most = (each.metric("process_resident_memory_bytes") for each in (small, server))
        for index in range(1, 40):
            shutil.rmtree(tmp_path / f"m{index}")
        eventually(lambda: server.metric("process_resident_memory_bytes") < least + (most - least) / 4)
