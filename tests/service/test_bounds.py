"""Uploads that would take gigabytes if they were believed."""

import asyncio
import base64
import gzip
import io
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
from PIL import Image

from latentd.errors import Overloaded
from latentd.wire import latent_service_pb2 as pb
from latentd_service.transports.exchange import Exchanges
from support import Server, correlated, eventually, http

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="memory is read from /proc")

GZIP = {"Content-Encoding": "gzip"}
SCORE = "/latentd.v1.LatentService/Score"


@pytest.fixture(scope="module")
def target(models):
    with Server(models, "--workers=1", "--read-timeout=3") as running:
        yield running


@pytest.fixture(autouse=True)
def _stays_small_and_serves_on(target):
    yield
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{target.process.pid}/status").read_text())[1]
    assert int(peak) < 900_000 and len(target.client("array").score(correlated(20_000))) == 20_000
    assert '"error"' not in target.log


def upload(server, body, length, encoding="identity"):
    caller = socket.create_connection(("127.0.0.1", server.ports["http_port"]), 30)
    head = f"Host: x\r\nContent-Length: {length}\r\nContent-Encoding: {encoding}"
    caller.sendall(f"POST /v2/models/array/infer HTTP/1.1\r\n{head}\r\n\r\n".encode() + body)
    return caller


def test_stalled_compressed_uploads_hold_only_what_was_sent(target):
    body = gzip.compress(b" " * 60 * 2**20)
    with ExitStack() as stack:
        callers = [stack.enter_context(upload(target, body[:-8], len(body), "gzip")) for _ in range(40)]
        assert all(b" 408" in caller.recv(1000) for caller in callers)


def test_large_uploads_past_the_budget_are_refused_and_small_calls_go_on(target):
    before, body = target.metric("requests_total", code="RESOURCE_EXHAUSTED"), bytes(60 * 2**20)
    with ExitStack() as stack:
        for _ in range(16):
            stack.enter_context(upload(target, body, len(body) + 1))
        eventually(lambda: target.metric("requests_total", code="RESOURCE_EXHAUSTED") > before)
        assert len(target.client("array").score(correlated(1))) == 1


def test_small_uploads_count_too_while_they_stall():
    async def main():
        exchanges, first = Exchanges(60, None), {"type": "http.request", "body": bytes(60_000), "more_body": True}
        exchanges.room = 480_000
        uploads = [exchanges.begin({"headers": []}, asyncio.Future, None).body(first) for _ in range(12)]
        refused, _ = await asyncio.wait(map(asyncio.create_task, uploads), timeout=0.02)
        assert [type(task.exception()) for task in refused] == [Overloaded] * 2

    asyncio.run(main())


def test_a_failed_request_is_forgotten_at_once(target):
    before = target.metric("process_resident_memory_bytes")
    body = gzip.compress(b'{"id": NaN' + b" " * 40 * 2**20, 1)
    assert {http(f"{target.url}/v2/models/array/infer", body, GZIP)[0] for _ in range(8)} == {400}
    with grpc.insecure_channel(target.address, compression=grpc.Compression.Gzip) as channel:
        item = pb.Item(score={"model": "array", "rows": {"tensor": {"data": bytes(40 * 2**20)}}})
        messages = [pb.StreamRequest(items=[item]).SerializeToString()] * 8
        assert list(channel.stream_stream("/latentd.v1.LatentService/Stream")(iter(messages)))
    eventually(lambda: target.metric("process_resident_memory_bytes") < before + 200e6, 5)


def test_many_compressed_bodies_are_inflated_in_turn(target):
    body, url = gzip.compress(b" " * 65 * 2**20), f"{target.url}/v2/models/array/infer"
    with ThreadPoolExecutor(16) as threads:
        assert set(threads.map(lambda _: http(url, body, GZIP)[0], range(16))) == {413}
    assert http(url, bytes(65 * 2**20))[0] == 413


@pytest.mark.parametrize("piece", [b"[],", b"{},", b"1.5,"])
def test_json_of_too_many_parts_is_refused_unread(target, piece):
    body = b'{"inputs": [{"data": [' + piece * (60 * 2**20 // len(piece)) + b"0]}]}"
    status, answer = http(f"{target.url}/v2/models/array/infer", gzip.compress(body, 1), GZIP)
    assert status == 413 and b"binary tensors" in answer


def test_a_message_of_too_many_parts_or_bytes_is_refused_unread(target):
    with grpc.insecure_channel(target.address, compression=grpc.Compression.Gzip) as channel:
        empty_items = b"\x0a\x00" * 30 * 2**20
        stream = channel.stream_unary("/latentd.v1.LatentService/Stream").future(iter([empty_items]))
        assert stream.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and "fields" in stream.details()
        call = channel.unary_unary(SCORE).future(bytes(65 * 2**20))
        assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and "64 MiB" in call.details()


def test_small_files_of_huge_images(target):
    file = io.BytesIO()
    Image.new("1", (11_000, 11_000)).convert("RGBA").save(file, "PNG", compress_level=1)
    tensor = {"name": "rows", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(file.getvalue()).decode()]}
    status, answer = http(f"{target.url}/v2/models/digits/infer", {"inputs": [tensor]})
    assert status == 400 and "pixels" in json.loads(answer)["error"]
