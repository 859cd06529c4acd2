"""Each feature, for each kind of model, through each interface, at one row and at many, beside its graph alone."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

import latentd
import servers
from common import CACHE, DATA, FASHION, idx, print_hardware, print_table, timed, typical_seconds
from latentd import operations
from latentd_runtime.model import Model


class Kind(NamedTuple):
    training: list[Any]  # arguments of `latentd train`
    one: Any
    many: Any
    files: list[Any]  # that hold one row, and many
    features: dict[str, dict[str, Any]]


def command(*arguments: Any) -> None:
    subprocess.run([sys.executable, "-m", "latentd_cli", *map(str, arguments)], capture_output=True, check=True)


def kinds(scratch: Path) -> dict[str, Kind]:
    source = DATA / "tables/hypothyroid.csv"
    table = pd.read_csv(source, na_values="?").iloc[:, 1:].sample(20_000, replace=True, random_state=0)
    images = idx(FASHION, "t10k")[0]
    photographs = sorted((DATA / "tiles/test/crack").iterdir())[:32]
    for count in (1, len(table)):
        table[:count].to_csv(scratch / f"{count}.csv", index=False)
    for count in (1, len(images)):
        np.save(scratch / f"{count}.npy", images[:count])
    shared: dict[str, dict[str, Any]] = {"score": {}, "encode": {}, "sample": {"seed": 0}}
    pictured = {**shared, "heat maps": {"heatmap": True}}
    arrays = [[scratch / "1.npy"], [scratch / f"{len(images)}.npy"]]
    return {
        "table": Kind(
            [source, "--label-column=Target", "--normal=negative"],
            table[:1].to_dict("records"),
            table,
            [[scratch / "1.csv"], [scratch / f"{len(table)}.csv"]],
            {**shared, "explain": {"explain": 3}},
        ),
        "MLP": Kind([*arrays[1], "--arch=mlp", "--epochs=5"], images[:1], images, arrays, pictured),
        "conv": Kind([*arrays[1], "--epochs=2"], images[:1], images, arrays, pictured),
        "features": Kind(
            [DATA / "tiles/test/good", "--epochs=2"],
            [photographs[0].read_bytes()],
            [file.read_bytes() for file in photographs],
            [photographs[:1], photographs],
            {name: options for name, options in pictured.items() if name != "sample"},
        ),
    }


def over_http(client: Any, name: str, method: str, rows: Any, options: dict[str, Any]) -> Callable[[], Any]:
    arrays = {"rows": rows}
    if method == "sample":
        arrays, options = {}, {**options, "count": rows}
    elif isinstance(rows, list) and isinstance(rows[0], bytes):
        arrays = {"rows": np.array(rows, object)}
    elif not isinstance(rows, np.ndarray):
        arrays = {column: values.to_numpy() for column, values in pd.DataFrame(rows).items()}
    inputs = [
        tritonclient.http.InferInput(column, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for column, array in arrays.items()
    ]
    return partial(client.infer, name, inputs, parameters={"operation": method, **options})


def first_numbers(result: Any) -> Any:
    return next(getattr(result, name) for name in ("score", "mean", "latent") if hasattr(result, name))


def measure(name: str, kind: Kind, model: Model, ports: list[int], scratch: Path) -> Iterator[list[object]]:
    client = latentd.Client(f"127.0.0.1:{ports[0]}", name)
    http = tritonclient.http.InferenceServerClient(f"127.0.0.1:{ports[1]}")
    for feature, options in kind.features.items():
        method = feature if feature in ("encode", "sample") else "score"
        for data, files in zip((kind.one, kind.many), kind.files, strict=True):
            rows = len(data) if method == "sample" else data
            work = model.prepare(getattr(operations, method)(rows, **options))
            calls = [partial(getattr(target, method), rows, **options) for target in (model, client)]
            calls.append(over_http(http, name, method, rows, options))
            wanted, output = first_numbers(calls[0]()), {"score": "score", "encode": "mean", "sample": "latent"}[method]
            for got in (first_numbers(calls[1]()), calls[2]().as_numpy(output)):
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
            graph = partial(model.graphs.session(work.stage.file).run, work.stage.outputs, work.inputs)
            floor, *seconds = (typical_seconds(call, budget=0.1) for call in (graph, *calls))
            extra = {"explain": ["--explain=3"], "heat maps": [f"--heatmaps={scratch}/maps"]}.get(feature, [])
            given = [f"--count={rows}"] if method == "sample" else files
            out = scratch / ("out.npy" if method == "sample" and name != "table" else "out.parquet")
            whole = timed(command, method, CACHE / "kinds" / name, *given, *extra, "--out", out)[1]
            yield [name, feature, f"{len(data):,}", 1000 * floor, *(one / floor for one in seconds), whole]


def main() -> None:
    print_hardware()
    with TemporaryDirectory() as folder:
        scratch, models, ports = Path(folder), CACHE / "kinds", [0, servers.free_port()]
        every, whole = kinds(scratch), []
        for name, kind in every.items():
            training = timed(command, "train", *kind.training, "--out", models / name, "--overwrite")[1]
            report = timed(command, "report", models / name, *kind.files[1], "--out", scratch / "report.html")[1]
            whole.append([name, training, report])
        print_table("Whole commands, in seconds", ["model", "train", "report"], whole)
        print(f"\nlatentd --help takes {typical_seconds(partial(command, '--help')):.2f} s")

        launch = servers.latentd_server(str(models), f"--http-port={ports[1]}")
        with servers.running(
            launch, models / "table", lambda address: latentd.Client(address).models(), (0, 1)
        ) as server:
            ports[0] = int(server.address.rpartition(":")[2])
            rows = (
                row
                for name, kind in every.items()
                for row in measure(name, kind, latentd.load(models / name), ports, scratch)
            )
            header = ["model", "feature", "rows", "graph, ms", "Python", "gRPC", "HTTP", "command, s"]
            print_table("Times, as multiples of the graph's alone", header, rows)


if __name__ == "__main__":
    main()
