"""A heavy model under open-loop load: p99 up to saturation, ten times that for a minute, and one core against two."""

from __future__ import annotations

import asyncio
import os
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import uvloop

import latentd
import loads
import servers
from common import CACHE, print_hardware, print_table
from latentd.rows import Array
from latentd.wire import latent_service_pb2 as pb
from loads import Load

ROWS = 8
DEADLINE = 1.0
OVERLOAD_SECONDS = 60


def heavy_model() -> tuple[Path, Array]:
    folder, images = CACHE / "heavy", np.random.default_rng(0).integers(0, 256, (64, 32, 32), np.uint8)
    if not folder.exists():
        from latentd_training import train

        train(images, folder, hidden=[192, 192], epochs=1)
    return folder, images[:ROWS]


async def offer(address: str, load: Load, rate: float, seconds: float) -> tuple[list[float], Counter[str]]:
    """Stock unary calls at Poisson times. Latency counts from when a call was due, whatever delayed it."""
    request = pb.ScoreRequest(
        rows=pb.Rows(tensor=pb.Tensor(shape=load.rows.shape, dtype="uint8", data=load.rows.tobytes()))
    )
    latencies, codes = [], Counter[str]()

    async def call(due: float) -> None:
        try:
            load.check((await score(request, timeout=DEADLINE)).score)
            latencies.append(time.perf_counter() - due)
        except grpc.aio.AioRpcError as error:
            codes[error.code().name] += 1

    async with grpc.aio.insecure_channel(address) as channel, asyncio.TaskGroup() as calls:
        score: Any = channel.unary_unary(
            "/latentd.v1.LatentService/Score", pb.ScoreRequest.SerializeToString, pb.ScoreResponse.FromString
        )
        await channel.channel_ready()
        times = time.perf_counter() + np.random.default_rng(0).exponential(1 / rate, int(rate * seconds)).cumsum()
        for due in times.tolist():
            await asyncio.sleep(max(0, due - time.perf_counter()))
            calls.create_task(call(due))
    return latencies, codes


async def overload(server: servers.Running, load: Load, peak: float) -> None:
    memory, probes = [], []

    async def watch() -> None:
        async with grpc.aio.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            while True:
                await asyncio.sleep(0.5)
                started = time.perf_counter()
                await channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
                probes.append(time.perf_counter() - started)
                memory.append(int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) / 256)

    watcher = asyncio.create_task(watch())
    latencies, codes = await offer(server.address, load, 10 * peak, OVERLOAD_SECONDS)
    watcher.cancel()
    with suppress(asyncio.CancelledError):
        await watcher
    after, failures = await offer(server.address, load, peak / 2, 2)
    print(
        f"\nTen times the peak for {OVERLOAD_SECONDS} s: "
        f"{len(latencies) / OVERLOAD_SECONDS / peak:.0%} of the peak was answered in time, "
        f"and the rest got {dict(codes)}.\nMemory: {memory[10]:.0f} MB after 5 s, and {max(memory):.0f} MB at "
        f"most. Slowest probe: {1000 * max(probes):.0f} ms.\n"
        f"Straight afterwards, at half the peak: {failures.total()} failures, and a p99 of "
        f"{1000 * np.quantile(after, 0.99):.0f} ms."
    )


def main() -> None:
    print_hardware()
    folder, rows = heavy_model()
    load, runner = (
        Load(rows, latentd.load(folder, device="cpu").score(rows).score, 16),
        asyncio.Runner(loop_factory=uvloop.new_event_loop),
    )
    serving = partial(servers.running, servers.latentd_server(), folder, lambda address: loads.ask(address, rows))
    os.sched_setaffinity(0, {1})
    with serving() as server:
        with serving(cores=(0, 1)) as wider:
            runs = {address: loads.our_tasks(address, load) for address in (server.address, wider.address)}
            peak, two_cores = (rate.calls for rate in loads.in_turns(runs).values())
        print(
            f"\nCalls of {ROWS} rows a second: {peak:.0f} on one core, and {two_cores:.0f} on two, which "
            f"is {two_cores / peak:.2f} times as many"
        )
        curve = []
        for share in (0.25, 0.5, 0.75, 0.9, 1.0):
            latencies, codes = runner.run(offer(server.address, load, share * peak, 5))
            curve.append([f"{share:.0%}", *(1000 * np.quantile(latencies, [0.5, 0.99])), codes.total()])
        print_table("Open loop, on one core", ["offered, of the peak", "median, ms", "p99, ms", "failed"], curve)
        runner.run(overload(server, load, peak))


if __name__ == "__main__":
    main()
