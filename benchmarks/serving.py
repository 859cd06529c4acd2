"""Serving the benchmark model beside Triton, MLServer and ONNX Runtime alone.

Each server has the first core, and the load comes from the second.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import latentd
import loads
import servers
import table_serving
from chart import draw_chart
from common import CACHE, DATA, idx, print_hardware, print_table
from latentd.rows import Array
from latentd_runtime.sessions import open_session
from loads import Load, Rate, Run

ALONE = "ONNX Runtime alone"
SHAPES = [(1, 1), (1, 64), (64, 8), (1024, 4)]  # rows in a call, and calls in flight
TRAINING = ["--arch", "mlp", "--hidden", "400", "--latent", "20", "--score", "reconstruction"]
CLIENTS: dict[str, Callable[[str, Load], Run]] = {
    "AsyncClient": loads.our_tasks,
    "Client": loads.our_threads,
    "h2load": loads.h2load,
    "tritonclient, asyncio": loads.triton_tasks,
    "tritonclient, threads": loads.triton_threads,
}
SERVERS: dict[str, tuple[servers.Launcher, list[str]]] = {
    "latentd": (servers.latentd_server(), ["AsyncClient", "Client", "h2load"]),
    "Triton": (servers.triton, ["h2load", "tritonclient, asyncio", "tritonclient, threads"]),
    "MLServer": (servers.mlserver(batching=False), ["h2load"]),
    "MLServer, batching": (servers.mlserver(batching=True), ["h2load"]),
}


def benchmark_models() -> tuple[Path, Path]:
    """In fp32 and int8."""
    fp32, int8 = CACHE / "mnist", CACHE / "mnist-int8"
    train, test = (DATA / f"mnist/{split}-images-idx3-ubyte.gz" for split in ("train", "t10k"))
    for folder, command in (
        (fp32, ["train", train, *TRAINING]),
        (int8, ["export", fp32, "--precision", "int8", "--data", test]),
    ):
        if not folder.exists():
            subprocess.run([sys.executable, "-m", "latentd_cli", *command, "--out", folder], check=True)
    return fp32, int8


def alone(graph: Path, outputs: list[str], inputs: dict[str, Array]) -> tuple[Array, Run]:
    """ONNX Runtime's first output, and its calls in a loop on the servers' core."""
    call = partial(open_session(graph.read_bytes()).run, outputs, inputs)

    def run(seconds: float) -> Rate:
        os.sched_setaffinity(0, {0})
        started, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            call()
            calls += 1
        os.sched_setaffinity(0, {1})
        return Rate(calls / elapsed)

    return call()[0], run


def serving(name: str, model: Path, images: Array) -> AbstractContextManager[servers.Running]:
    return servers.running(SERVERS[name][0], model, lambda address: loads.ask(address, images[:1]))


def measure(models: dict[Path, list[str]], images: Array, shapes: list[tuple[int, int]]) -> dict[Path, dict[Any, Rate]]:
    """Each model's rates on its servers, by server, client and shape."""
    rates: dict[Path, dict[Any, Rate]] = {model: {} for model in models}
    with ExitStack() as stack:
        addresses = {
            (model, name): stack.enter_context(serving(name, model, images)).address
            for model, names in models.items()
            for name in names
        }
        for shape in shapes:
            runs, rows = {}, images[: shape[0]]
            for model, names in models.items():
                wanted, runs[model, ALONE, ""] = alone(model / "scorer.onnx", ["score"], {"rows": rows})
                for name in names:
                    load = Load(rows, wanted, shape[1])
                    for client in SERVERS[name][1]:
                        runs[model, name, client] = CLIENTS[client](addresses[model, name], load)
            for (model, name, client), rate in loads.in_turns(runs).items():
                rates[model][name, client, shape] = rate
                print(model.name, name, client, shape, rate, file=sys.stderr)
    return rates


def measure_starts(model: Path, images: Array) -> dict[str, Array]:
    """The median seconds to the first answer, and megabytes after it."""
    starts: dict[str, list[tuple[float, float]]] = {"latentd": [], "MLServer": []}
    for name in [*starts] * loads.ROUNDS:
        with serving(name, model, images) as server:
            starts[name].append((server.first_answer, server.megabytes()))
    return {name: np.median(figures, axis=0) for name, figures in starts.items()}


def other_operations(model: Path, images: Array) -> dict[str, float]:
    """Their rates at 1,024 rows a call, as shares of ONNX Runtime's alone."""
    rows, runs = images[:1024], {}
    latent = latentd.load(model, device="cpu").sample(len(rows), seed=0).latent
    codes, runs["Encode", ALONE] = alone(model / "encoder.onnx", ["mean", "log_variance"], {"rows": rows})
    pixels, runs["Sample", ALONE] = alone(model / "decoder.onnx", ["decoded"], {"latent": latent})
    with serving("latentd", model, images) as server:
        client = latentd.AsyncClient(server.address)
        runs["Encode", "latentd"] = loads.from_tasks(
            lambda: partial(client.encode, rows), lambda result: result.mean, Load(rows, codes, 4)
        )
        runs["Sample", "latentd"] = loads.from_tasks(
            lambda: partial(client.sample, len(rows), seed=0), lambda result: result.rows, Load(rows, pixels, 4)
        )
        rates = loads.in_turns(runs)
    return {name: rates[name, "latentd"].calls / rates[name, ALONE].calls for name in ("Encode", "Sample")}


def print_scaling(model: Path, images: Array) -> None:
    """On both cores, which the load shares."""
    rows, ask = images[:1], partial(loads.ask, rows=images[:1])
    load = Load(rows, alone(model / "scorer.onnx", ["score"], {"rows": rows})[0], 256)
    os.sched_setaffinity(0, {0, 1})
    with ExitStack() as stack:
        runs = {}
        for workers in (1, 2):
            launch = servers.latentd_server(f"--workers={workers}")
            server = stack.enter_context(servers.running(launch, model, ask, cores=(0, 1)))
            runs[workers] = loads.h2load(server.address, load, connections=8)
        rates = loads.in_turns(runs)
    title = "256 stock unary calls on 8 connections, with the server and the load on both cores"
    print_table(title, ["workers", "calls a second"], ([workers, rate.calls] for workers, rate in rates.items()))


def print_rates(title: str, rates: dict[Any, Rate], shapes: list[tuple[int, int]]) -> None:
    pairs = dict.fromkeys(key[:2] for key in rates)
    header = ["server", "client", *(f"{rows:,} x {in_flight}" for rows, in_flight in shapes)]
    print_table(title, header, ([*pair, *(rates[*pair, shape].calls for shape in shapes)] for pair in pairs))


def print_ratios(rates: dict[Any, Rate], int8_gain: float, starts: dict[str, Any], others: dict[str, float]) -> None:
    def best(server: str, shape: tuple[int, int], client: str = "") -> float:
        return max(
            rate.calls
            for key, rate in rates.items()
            if key[0].startswith(server) and key[1].startswith(client) and key[2] == shape
        )

    one, many, medium, large = SHAPES
    ours = {shape: best("latentd", shape, "AsyncClient") for shape in SHAPES}
    floor = max(best(ALONE, shape) * shape[0] for shape in SHAPES)  # rows a second, at its best batch size
    p99 = min(rates["Triton", client, many].p99 for client in SERVERS["Triton"][1][1:])
    stock_p99 = {name: rates[name, "h2load", many].p99 for name in ("latentd", "Triton")}
    ratios = [
        ("64 callers, AsyncClient", "Triton's best", ours[many] / best("Triton", many)),
        ("64 callers, AsyncClient", "MLServer's best", ours[many] / best("MLServer", many)),
        ("64 callers, AsyncClient", ALONE, ours[many] / floor),
        (
            f"their p99, {rates['latentd', 'AsyncClient', many].p99:.1f} ms",
            f"Triton's, {p99:.1f} ms",
            rates["latentd", "AsyncClient", many].p99 / p99,
        ),
        (
            "64 threads, Client",
            "Triton, tritonclient's threads",
            best("latentd", many, "Client") / best("Triton", many, "tritonclient, threads"),
        ),
        ("64 stock unary calls", "MLServer's best", best("latentd", many, "h2load") / best("MLServer", many)),
        ("64 stock unary calls", "Triton", best("latentd", many, "h2load") / best("Triton", many, "h2load")),
        (
            f"their p99, {stock_p99['latentd']:.1f} ms",
            f"Triton's, {stock_p99['Triton']:.1f} ms",
            stock_p99["latentd"] / stock_p99["Triton"],
        ),
        ("one stock caller", "Triton", best("latentd", one, "h2load") / best("Triton", one, "h2load")),
        (
            "one caller, Client",
            "Triton, tritonclient",
            best("latentd", one, "Client") / best("Triton", one, "tritonclient"),
        ),
        *(
            (f"{shape[0]:,}-row calls, {client}", against, best("latentd", shape, client) / best(peer, shape))
            for shape, peer, against in (
                (medium, "Triton", "Triton's best"),
                (large, "Triton", "Triton's best"),
                (large, ALONE, ALONE),
            )
            for client in ("AsyncClient", "h2load")
        ),
        ("1,024-row calls, int8", "our fp32", int8_gain),
        *((f"{name}, 1,024 rows", ALONE, share) for name, share in others.items()),
        (
            f"launch to first answer, {starts['latentd'][0]:.2f} s",
            f"MLServer's, {starts['MLServer'][0]:.2f} s",
            starts["latentd"][0] / starts["MLServer"][0],
        ),
        (
            f"resident memory, {starts['latentd'][1]:.0f} MB",
            f"MLServer's, {starts['MLServer'][1]:.0f} MB",
            starts["latentd"][1] / starts["MLServer"][1],
        ),
    ]
    print_table("Ratios", ["latentd", "against", "ratio"], ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SERVERS, help="just these servers, in fp32, without ratios")
    parser.add_argument("--before", metavar="PYTHON", help="an earlier latentd's interpreter, to serve the table too")
    options = parser.parse_args()
    print_hardware()
    (fp32, int8), images = benchmark_models(), idx(DATA / "mnist", "t10k")[0]
    os.sched_setaffinity(0, {1})
    rates = measure({fp32: options.only or list(SERVERS)}, images, SHAPES)[fp32]
    print_rates("Calls a second, by rows in a call x calls in flight", rates, SHAPES)
    if not options.only:
        many = {key[:2]: rate.calls for key, rate in rates.items() if key[2] == SHAPES[1]}
        draw_chart(
            {", ".join(pair): calls for pair, calls in many.items() if pair[1]},
            CACHE / "serving.png",
        )
        both = measure({fp32: ["latentd"], int8: ["latentd", "Triton", "MLServer"]}, images, SHAPES[3:])
        print_rates("The same, with the int8 graph", both[int8], SHAPES[3:])
        ours = "latentd", "AsyncClient", SHAPES[3]
        gain = both[int8][ours].calls / both[fp32][ours].calls
        print_ratios(rates, gain, measure_starts(fp32, images), other_operations(fp32, images))
        table_serving.measure(options.before)
        print_scaling(fp32, images)


if __name__ == "__main__":
    main()
