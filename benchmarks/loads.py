"""Closed-loop loads. Each checks the answers before it can be timed."""

from __future__ import annotations

import asyncio
import re
import struct
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple, TypeVar

import grpc
import numpy as np
import tritonclient.grpc
import tritonclient.grpc.aio
import uvloop
from tritonclient.grpc import service_pb2

import latentd
from latentd.rows import Array
from servers import MODEL_NAME

K = TypeVar("K")

SECONDS = 1.0
ROUNDS = 5
_WARM_UP = 0.3
_LOOP = uvloop.new_event_loop()  # grpc.aio expects to meet just one
INFER = "/inference.GRPCInferenceService/ModelInfer"


class Rate(NamedTuple):
    calls: float  # a second
    p99: float = float("nan")  # in milliseconds


class Load(NamedTuple):
    rows: Array
    wanted: Array
    in_flight: int

    def check(self, scores: Any) -> None:
        np.testing.assert_allclose(np.ravel(scores), np.ravel(self.wanted), rtol=1e-4, atol=1e-5)


# Applies a load for so many seconds.
Run = Callable[[float], Rate]


def in_turns(runs: Mapping[K, Run]) -> dict[K, Rate]:
    """Each one's median. They take turns, because a shared machine's speed drifts."""
    for run in runs.values():
        run(_WARM_UP)
    rounds = [{key: run(SECONDS) for key, run in runs.items()} for _ in range(ROUNDS)]
    return {key: sorted(rates[key] for rates in rounds)[ROUNDS // 2] for key in runs}


def _rate(latencies: list[list[float]], started: float) -> Rate:
    seconds, every = time.perf_counter() - started, np.concatenate(latencies)
    return Rate(len(every) / seconds, 1000 * float(np.quantile(every, 0.99)))


def from_threads(call: Callable[[], Any], load: Load) -> Run:
    load.check(call())

    def caller(until: float) -> list[float]:
        latencies, now = [], time.perf_counter()
        while now < until:
            call()
            latencies.append(time.perf_counter() - now)
            now += latencies[-1]
        return latencies

    def run(seconds: float) -> Rate:
        started = time.perf_counter()
        return _rate(list(threads.map(caller, [started + seconds] * load.in_flight)), started)

    threads = ThreadPoolExecutor(load.in_flight)
    return run


def from_tasks(connect: Callable[[], Callable[[], Awaitable[Any]]], answer_of: Callable[[Any], Any], load: Load) -> Run:
    async def caller(call: Callable[[], Awaitable[Any]], until: float) -> list[float]:
        latencies, now = [], time.perf_counter()
        while now < until:
            await call()
            latencies.append(time.perf_counter() - now)
            now += latencies[-1]
        return latencies

    async def connected() -> Callable[[], Awaitable[Any]]:
        call = connect()
        for answer in await asyncio.gather(*(call() for _ in range(load.in_flight))):
            load.check(answer_of(answer))
        return call

    async def run(call: Callable[[], Awaitable[Any]], seconds: float) -> Rate:
        started = time.perf_counter()
        return _rate(await asyncio.gather(*(caller(call, started + seconds) for _ in range(load.in_flight))), started)

    call = _LOOP.run_until_complete(connected())
    return lambda seconds: _LOOP.run_until_complete(run(call, seconds))


def our_tasks(address: str, load: Load) -> Run:
    client = latentd.AsyncClient(address)
    return from_tasks(lambda: lambda: client.score(load.rows), lambda result: result.score, load)


def our_threads(address: str, load: Load) -> Run:
    client = latentd.Client(address)
    return from_threads(lambda: client.score(load.rows).score, load)


def _triton_inputs(rows: Array) -> list[Any]:
    return [tritonclient.grpc.InferInput("rows", list(rows.shape), "UINT8").set_data_from_numpy(rows)]


def triton_tasks(address: str, load: Load) -> Run:
    def connect() -> Callable[[], Awaitable[Any]]:
        client = tritonclient.grpc.aio.InferenceServerClient(address)
        return lambda: client.infer(MODEL_NAME, _triton_inputs(load.rows))

    return from_tasks(connect, lambda result: result.as_numpy("score"), load)


def triton_threads(address: str, load: Load) -> Run:
    client = tritonclient.grpc.InferenceServerClient(address)
    return from_threads(lambda: client.infer(MODEL_NAME, _triton_inputs(load.rows)).as_numpy("score"), load)


def _stock_request(rows: Array) -> bytes:
    request = service_pb2.ModelInferRequest(model_name=MODEL_NAME, raw_input_contents=[rows.tobytes()])
    request.inputs.add(name="rows", datatype="UINT8", shape=rows.shape)
    request.outputs.add(name="score")
    return bytes(request.SerializeToString())


def infer(address: str, message: bytes, path: str = INFER) -> bytes:
    with grpc.insecure_channel(address) as channel:
        return bytes(channel.unary_unary(path)(message, timeout=30))


def score_in(response: bytes) -> Any:
    return tritonclient.grpc.InferResult(service_pb2.ModelInferResponse.FromString(response)).as_numpy("score")


def ask(address: str, rows: Array) -> Any:
    return score_in(infer(address, _stock_request(rows)))


def h2load(address: str, load: Load, connections: int = 1) -> Run:
    load.check(ask(address, load.rows))
    least = len(infer(address, _stock_request(load.rows)))
    return stock_grpc(f"{address}{INFER}", _stock_request(load.rows), load.in_flight, least, connections)


def stock_grpc(place: str, message: bytes, in_flight: int, least_bytes: int, connections: int = 1) -> Run:
    options = ["-c", connections, "-m", in_flight // connections]
    options += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    return _posting(place, struct.pack(">BI", 0, len(message)) + message, options, least_bytes)


def stock_http(place: str, body: bytes, in_flight: int, least_bytes: int) -> Run:
    return _posting(place, body, ["--h1", "-c", in_flight, "-H", "content-type: application/json"], least_bytes)


def _posting(place: str, data: bytes, options: list[Any], least_bytes: int) -> Run:
    def run(seconds: float) -> Rate:
        with NamedTemporaryFile() as log:
            command = ["h2load", "-D", f"{int(seconds * 1000)}ms", "-d", body.name, "--log-file", log.name, *options]
            printed = subprocess.run(
                [*map(str, command), f"http://{place}"], capture_output=True, text=True, check=True
            ).stdout
            microseconds = [int(line.split()[2]) for line in log]
        done, received = (int(re.findall(pattern, printed)[0]) for pattern in (r"(\d+) succeeded", r"\((\d+)\) data"))
        # h2load counts a gRPC error as a success, but an error has no data.
        assert received >= done * least_bytes and "0 4xx, 0 5xx" in printed, printed
        time.sleep(0.1)  # for the calls that it left behind
        return Rate(done / seconds, float(np.quantile(microseconds or [np.nan], 0.99)) / 1000)

    body = NamedTemporaryFile(buffering=0)  # noqa: SIM115 - it lasts as long as `run`
    body.write(data)
    return run
