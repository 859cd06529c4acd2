"""The plain JSON route against the Open Inference Protocol's, on the same rows of a table with text columns."""

from __future__ import annotations

import json
import os
import urllib.request
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import latentd
import loads
import servers
from common import DATA, print_hardware, print_table
from latentd_training import train

LOADS = ((1, 1), (1, 64), (1000, 2))  # rows in a call, and calls in flight
ROUNDS, SECONDS = 3, 0.7


def bodies(records: list[dict[str, Any]], model: Any) -> list[tuple[str, bytes]]:
    info = model.info()
    inputs = [
        {
            "name": name,
            "datatype": "BYTES" if name in info.text_columns else "FP64",
            "shape": [len(records)],
            "data": [record[name] for record in records],
        }
        for name in info.columns
    ]
    plain, v2 = f"v1/models/{loads.MODEL_NAME}/score", f"v2/models/{loads.MODEL_NAME}/infer"
    columns = {tensor["name"]: tensor["data"] for tensor in inputs}
    forms = (plain, {"rows": records}), (plain, {"rows": columns}), (v2, {"inputs": inputs})
    return [(route, json.dumps(body).encode()) for route, body in forms]


def checked_size(place: str, body: bytes, wanted: Any) -> int:
    with urllib.request.urlopen(f"http://{place}", body) as response:
        answer = json.loads(text := response.read())
    scores = [row["score"] for row in answer["results"]] if "results" in answer else answer["outputs"][0]["data"]
    np.testing.assert_allclose(scores, wanted, rtol=1e-4)
    return len(text) * 9 // 10  # a merged call's numbers may round to fewer digits


def main() -> None:
    print_hardware()
    table = pd.read_csv(DATA / "tables/hypothyroid.csv", na_values="?").drop(columns="Target")
    with TemporaryDirectory() as scratch:
        folder, port, lines = Path(scratch, "model"), servers.free_port(), []
        model = train(table, folder, epochs=5)
        launch = servers.latentd_server(f"--http-port={port}")
        with servers.running(launch, folder, lambda address: latentd.Client(address).info()):
            os.sched_setaffinity(0, {1})
            for count, in_flight in LOADS:
                runs, wanted = [], model.score(table[:count]).score
                for route, body in bodies(json.loads(table[:count].to_json(orient="records")), model):
                    place = f"127.0.0.1:{port}/{route}"
                    runs.append(loads.stock_http(place, body, in_flight, checked_size(place, body, wanted)))
                records, columns, v2 = np.median([[run(SECONDS)[0] for run in runs] for _ in range(ROUNDS)], axis=0)
                lines.append([f"{count:,}", in_flight, v2, records / v2, columns / v2])
    print_table(
        "Calls a second, on one core", ["rows", "in flight", "v2", "plain records, times that", "plain columns"], lines
    )


if __name__ == "__main__":
    main()
