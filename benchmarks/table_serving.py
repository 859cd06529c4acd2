"""One row of a table with text columns, from stock clients, 64 in flight. Part of serving.py."""

from __future__ import annotations

import csv
import gzip
import json
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from typing import Any

import numpy as np
from tritonclient.grpc import service_pb2
from tritonclient.utils import serialize_byte_tensor

import latentd
import loads
import servers
from common import CACHE, DATA, print_table
from latentd.wire import latent_service_pb2 as pb
from loads import Load, Run
from servers import MODEL_NAME

IN_FLIGHT = 64
_TABLE = DATA / "tables/adult.csv.gz"
_SCORE = "/latentd.v1.LatentService/Score"


def _row_for(info: Any) -> dict[str, Any]:
    with gzip.open(_TABLE, "rt") as file:
        row = next(csv.DictReader(file))
    return {name: row[name] if name in info.text_columns else float(row[name]) for name in info.columns}


def runs_for(address: str, http_port: int, row: dict[str, Any], load: Load) -> dict[str, Run]:
    request, inputs = service_pb2.ModelInferRequest(model_name=MODEL_NAME), []
    for name, cell in row.items():
        is_text = isinstance(cell, str)
        tensor = {"name": name, "datatype": "BYTES" if is_text else "FP64", "shape": [1, 1]}
        request.inputs.add(**tensor)
        raw = serialize_byte_tensor(np.array([cell.encode()], object)).item() if is_text else np.float64(cell).tobytes()
        request.raw_input_contents.append(raw)
        inputs.append({**tensor, "data": [cell]})
    standard, body = request.SerializeToString(), json.dumps({"inputs": inputs}).encode()
    ours = pb.ScoreRequest(rows={"records": [row]}).SerializeToString()
    place = f"127.0.0.1:{http_port}/v2/models/{MODEL_NAME}/infer"

    answers = loads.infer(address, standard), loads.infer(address, ours, _SCORE)
    with urllib.request.urlopen(f"http://{place}", body) as response:
        text = response.read()
    load.check(loads.score_in(answers[0]))
    load.check(pb.ScoreResponse.FromString(answers[1]).score)
    load.check(json.loads(text)["outputs"][0]["data"])
    return {
        "gRPC ModelInfer": loads.stock_grpc(address + loads.INFER, standard, IN_FLIGHT, len(answers[0])),
        "gRPC Score": loads.stock_grpc(address + _SCORE, ours, IN_FLIGHT, len(answers[1])),
        "HTTP, JSON": loads.stock_http(place, body, IN_FLIGHT, len(text) - 20),  # a number's last digits may differ
    }


def measure(before: str | None) -> None:
    """With `before`, that latentd trains the model, so that both can serve it."""
    folder = CACHE / ("adult-before" if before else "adult")
    if not folder.exists():
        command = ["-m", "latentd_cli", "train", _TABLE, "--epochs", "3", "--out", folder]
        subprocess.run([before or sys.executable, *command], check=True)
    model = latentd.load(folder, device="cpu")
    row = _row_for(model.info())
    load = Load(np.empty(0), model.score([row]).score, IN_FLIGHT)
    runs = {}
    with ExitStack() as stack:
        for name, python in ({"now": sys.executable} | ({"before": before} if before else {})).items():
            port = servers.free_port()
            launch = servers.latentd_server(f"--http-port={port}", python=python)
            server = stack.enter_context(servers.running(launch, folder, lambda a: latentd.Client(a).score([row])))
            runs |= {(name, way): run for way, run in runs_for(server.address, port, row, load).items()}
        rates = {key: rate.calls for key, rate in loads.in_turns(runs).items()}
    lines = [[way, rate] for (name, way), rate in rates.items() if name == "now"]
    for line in lines if before else ():
        line += [rates["before", line[0]], line[1] / rates["before", line[0]]]
    texts = sum(isinstance(cell, str) for cell in row.values())
    title = f"One row of {len(row)} columns, {texts} of them text, {IN_FLIGHT} in flight"
    print_table(title, ["interface", "calls a second", *(["before", "ratio"] if before else [])], lines)
