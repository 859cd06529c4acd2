"""Serving the benchmark model beside Triton, MLServer and ONNX Runtime alone.

Each server has the first core, and the load comes from the second.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import latentd
import loads
import servers
from chart import draw_chart
from common import CACHE, DATA, idx, print_hardware, print_table, typical_seconds
from latentd.rows import Array
from latentd.runtime.sessions import open_session
from loads import Load, Rate

SHAPES = [(1, 1), (1, 64), (64, 8), (1024, 4)]  # rows in a call, and calls in flight
TRAINING = ["--arch", "mlp", "--hidden", "400", "--latent", "20", "--score", "reconstruction"]
CLIENTS: dict[str, Callable[[str, Load], Rate]] = {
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
    "empty grpcio": (servers.empty_server, ["h2load"]),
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


def alone(graph: Path, output: list[str], inputs: dict[str, Array]) -> tuple[Array, float]:
    """ONNX Runtime's first output, and its calls a second."""
    run = partial(open_session(graph.read_bytes(), "cpu").run, output, inputs)
    return run()[0], 1 / typical_seconds(run)


def measure(
    model: Path, images: Array, names: list[str], shapes: list[tuple[int, int]]
) -> tuple[dict[Any, Rate], dict[str, Any]]:
    rates, starts, wanted = {}, {}, {}
    for shape in shapes:
        wanted[shape], calls = alone(model / "scorer.onnx", ["score"], {"rows": images[: shape[0]]})
        rates["ONNX Runtime alone", "", shape] = Rate(calls)
    for name in names:
        launch, clients = SERVERS[name]
        with servers.running(launch, model, lambda address: loads.ask(address, images[:1])) as server:
            starts[name] = server.first_answer, server.megabytes()
            for client in clients:
                for shape in shapes:
                    load = Load(images[: shape[0]], None if name == "empty grpcio" else wanted[shape], shape[1])
                    rates[name, client, shape] = CLIENTS[client](server.address, load)
                    print(name, client, shape, rates[name, client, shape], file=sys.stderr)
    return rates, starts


def other_operations(model: Path, images: Array) -> dict[str, float]:
    """Their rates at 1,024 rows a call, as shares of ONNX Runtime's alone."""
    rows, local = images[:1024], latentd.load(model, device="cpu")
    drawn = local.sample(len(rows), seed=0)
    codes, encoding = alone(model / "encoder.onnx", ["mean", "log_variance"], {"rows": rows})
    pixels, decoding = alone(model / "decoder.onnx", ["decoded"], {"latent": drawn.latent})
    with servers.running(servers.latentd_server(), model, lambda address: loads.ask(address, images[:1])) as server:
        client = latentd.AsyncClient(server.address)
        encode = loads.from_tasks(
            lambda: partial(client.encode, rows), lambda result: result.mean, Load(rows, codes, 4)
        )
        sample = loads.from_tasks(
            lambda: partial(client.sample, len(rows), seed=0), lambda result: result.rows, Load(rows, pixels, 4)
        )
    return {"Encode": encode.calls / encoding, "Sample": sample.calls / decoding}


def print_rates(title: str, rates: dict[Any, Rate], shapes: list[tuple[int, int]]) -> None:
    pairs = dict.fromkeys(key[:2] for key in rates)
    header = ["server", "client", *(f"{rows:,} x {in_flight}" for rows, in_flight in shapes)]
    print_table(title, header, ([*pair, *(rates[*pair, shape].calls for shape in shapes)] for pair in pairs))


def print_ratios(
    rates: dict[Any, Rate], int8: dict[Any, Rate], starts: dict[str, Any], others: dict[str, float]
) -> None:
    def best(server: str, shape: tuple[int, int], client: str = "") -> float:
        return max(
            rate.calls
            for key, rate in rates.items()
            if key[0].startswith(server) and key[1].startswith(client) and key[2] == shape
        )

    one, many, medium, large = SHAPES
    ours = {shape: best("latentd", shape, "AsyncClient") for shape in SHAPES}
    floor = max(best("ONNX", shape) * shape[0] for shape in SHAPES)  # rows a second, at its best batch size
    p99 = min(rates["Triton", client, many].p99 for client in SERVERS["Triton"][1][1:])
    ratios = [
        ("64 callers, AsyncClient", "Triton's best", ours[many] / best("Triton", many)),
        ("64 callers, AsyncClient", "MLServer's best", ours[many] / best("MLServer", many)),
        ("64 callers, AsyncClient", "ONNX Runtime alone", ours[many] / floor),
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
        ("64 stock unary calls", "empty grpcio", best("latentd", many, "h2load") / best("empty", many)),
        ("64 stock unary calls", "Triton", best("latentd", many, "h2load") / best("Triton", many, "h2load")),
        (
            "one caller, Client",
            "Triton, tritonclient",
            best("latentd", one, "Client") / best("Triton", one, "tritonclient"),
        ),
        ("64-row calls", "Triton's best", ours[medium] / best("Triton", medium)),
        ("1,024-row calls", "Triton's best", ours[large] / best("Triton", large)),
        ("1,024-row calls", "ONNX Runtime alone", ours[large] / best("ONNX", large)),
        ("1,024-row calls, int8", "our fp32", int8["latentd", "AsyncClient", large].calls / ours[large]),
        *((f"{name}, 1,024 rows", "ONNX Runtime alone", share) for name, share in others.items()),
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
    options = parser.parse_args()
    print_hardware()
    (fp32, int8), images = benchmark_models(), idx(DATA / "mnist", "t10k")[0]
    os.sched_setaffinity(0, {1})
    rates, starts = measure(fp32, images, options.only or list(SERVERS), SHAPES)
    print_rates("Calls a second, by rows in a call x calls in flight", rates, SHAPES)
    if not options.only:
        many = {key[:2]: rate.calls for key, rate in rates.items() if key[2] == SHAPES[1]}
        draw_chart(
            {", ".join(pair): calls for pair, calls in many.items() if pair[1] and "empty" not in pair[0]},
            CACHE / "serving.png",
        )
        int8_rates = measure(int8, images, ["latentd", "Triton", "MLServer"], SHAPES[3:])[0]
        print_rates("The same, with the int8 graph", int8_rates, SHAPES[3:])
        print_ratios(rates, int8_rates, starts, other_operations(fp32, images))


if __name__ == "__main__":
    main()
