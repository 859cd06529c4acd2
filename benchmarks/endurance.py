"""A server's memory and liveness under hostile uploads, and its memory over many reloads and many models."""

from __future__ import annotations

import argparse
import base64
import gzip
import http.client
import io
import json
import re
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
from PIL import Image

import latentd
import servers
from common import print_hardware, print_table
from serving import benchmark_models

RELOADS = 1000
MODELS = 200
_STALL_SECONDS = 2
_INFER = f"/v2/models/{servers.MODEL_NAME}/infer"


def status_of(server: servers.Running, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0])


def listed(address: str) -> object:
    return latentd.Client(address).models()


def post(port: int, body: bytes, encoding: str = "identity") -> int:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", _INFER, body, {"Content-Encoding": encoding})
    return connection.getresponse().status


def stall(port: int, count: int, body: bytes, encoding: str) -> str:
    head = f"POST {_INFER} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body) + 1}\r\nContent-Encoding: {encoding}"
    with ExitStack() as stack:
        for _ in range(count):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            caller.sendall(f"{head}\r\n\r\n".encode())
            caller.sendall(body)
        time.sleep(_STALL_SECONDS)
    return "left waiting"


def image_request(side: int) -> bytes:
    file = io.BytesIO()
    Image.new("RGBA", (side, side)).save(file, "PNG")
    data = [base64.b64encode(file.getvalue()).decode()]
    return json.dumps({"inputs": [{"name": "rows", "datatype": "BYTES", "shape": [1], "data": data}]}).encode()


def uploads() -> dict[str, Callable[[int, str], object]]:
    """Each takes the HTTP port and the gRPC address, and gives what it was answered."""
    spaces, plain = gzip.compress(b" " * 60 * 2**20), bytes(60 * 2**20)
    lists = gzip.compress(b"[" + b"[]," * 21 * 2**20 + b"[]]")
    huge, largest = image_request(11_000), image_request(5_790)

    def several(count: int, body: bytes, encoding: str) -> Callable[[int, str], object]:
        return lambda port, _: set(ThreadPoolExecutor(count).map(lambda _: post(port, body, encoding), range(count)))

    def empty_items(port: int, address: str) -> object:
        with grpc.insecure_channel(address, compression=grpc.Compression.Gzip) as channel:
            stream = channel.stream_unary("/latentd.v1.LatentService/Stream")
            return stream.future(iter([b"\x0a\x00" * 30 * 2**20])).code().name

    return {
        "40 stalled gzip uploads of 61 KB": lambda port, _: stall(port, 40, spaces, "gzip"),
        "a 64 KB gzip of `[[],[],…]`": several(1, lists, "gzip"),
        "a 470 KB PNG of 11,000 x 11,000": several(1, huge, "identity"),
        "8 gzip uploads that inflate to 60 MiB": several(8, spaces, "gzip"),
        "20 stalled uploads of 60 MiB": lambda port, _: stall(port, 20, plain, "identity"),
        "3 PNGs of the largest size allowed": several(3, largest, "identity"),
        "a 61 KB gRPC message of 31 million empty items": empty_items,
    }


def under_uploads(model: Path) -> None:
    lines, port = [], servers.free_port()
    launch = servers.latentd_server(f"--http-port={port}")
    with servers.running(launch, model, listed) as server, ThreadPoolExecutor(1) as sender:
        for name, upload in uploads().items():
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # starts the peak anew
            sending, waits = sender.submit(upload, port, server.address), [0.0]
            while not sending.done():
                started, probe = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
                probe.request("GET", "/v2/health/live")
                assert probe.getresponse().status == 200
                waits.append(time.perf_counter() - started)
                time.sleep(0.005)
            lines.append([name, sending.result(), status_of(server, "VmHWM") / 1024, 1000 * max(waits)])
    print_table("Hostile uploads, on one core", ["upload", "answer", "peak MB", "slowest liveness probe, ms"], lines)


def over_reloads(versions: tuple[Path, Path]) -> None:
    wanted, lines = [latentd.load(folder, device="cpu").version for folder in versions], []
    with TemporaryDirectory() as scratch:
        (live := Path(scratch, "live")).symlink_to(versions[0])
        with servers.running(servers.latentd_server("--reload-interval=0.005"), live, listed) as server:
            client = latentd.Client(server.address)
            for count in range(1, RELOADS + 1):
                Path(scratch, "next").symlink_to(versions[count % 2])
                Path(scratch, "next").replace(live)
                while client.info().model_version != wanted[count % 2]:
                    time.sleep(0.005)
                client.sample(1)
                if count in (10, 100, RELOADS // 2, RELOADS):
                    time.sleep(1)
                    lines.append([count, server.megabytes(), status_of(server, "Threads")])
    print_table("Reloads", ["after", "MB", "threads"], lines)


def with_many(model: Path) -> None:
    with TemporaryDirectory() as scratch:
        for index in range(MODELS):
            Path(scratch, f"m{index}").symlink_to(model)

        def launch(*arguments: object) -> tuple[list[object], dict[str, str]]:
            command, variables = servers.latentd_server()(*arguments)
            return [scratch if part == f"{servers.MODEL_NAME}={model}" else part for part in command], variables

        with servers.running(launch, model, listed, cores=(0, 1)) as server:
            time.sleep(1)
            line = [server.first_answer, server.megabytes(), status_of(server, "Threads")]
            for index in range(1, MODELS):
                Path(scratch, f"m{index}").unlink()
            while len(latentd.Client(server.address).models()) > 1:
                time.sleep(0.5)
            time.sleep(2)
            line.append(server.megabytes())
    print_table(f"{MODELS} models", ["seconds to start", "MB", "threads", "MB with one left"], [line])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["uploads", "reloads", "models"])
    only, (fp32, int8) = parser.parse_args().only, benchmark_models()
    print_hardware()
    if only in (None, "uploads"):
        under_uploads(fp32)
    if only in (None, "reloads"):
        over_reloads((fp32, int8))
    if only in (None, "models"):
        with_many(fp32)


if __name__ == "__main__":
    main()
