"""Ten thousand damaged requests on each transport, beside good traffic.

Each is a good request with seeded random changes, so it gets as deep into the server as it can.
"""

import copy
import http.client
import json
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

from latentd.wire import inference_pb2
from latentd.wire import latent_service_pb2 as pb
from support import Server, correlated

pytestmark = pytest.mark.filterwarnings("ignore:Bool value")

COUNT = 10_000
CELLS = {"mode": "idle", "speed": 600, "flow": 20.5, "pressure": 1.2, "vibration": 1, "valve open": True}
ODD = [0, -1, 1, 3, 2**31 - 1, 2**32 - 1, 2**63 - 1, 1e308, 0.5, None, True, [], [0], [[1]], [0] * 9, {}]
ODD += ["NaN", "Infinity", "", "x", "../x", "é\0", "AAAA", "rows", "BYTES", "uint8", "bool", "FP16"]
ODD += ["sample", "decode", "pumps", "digits", "array"]

OURS = [
    (
        "Score",
        {
            "model": "pumps",
            "rows": {"records": [CELLS, CELLS]},
            "explain": 2,
            "markBadRows": True,
            "falseAlarmRate": 0.1,
        },
    ),
    ("Score", {"model": "digits", "rows": {"images": ["iVBORw0KGgo="]}, "heatmap": True, "markBadRows": True}),
    (
        "Encode",
        {
            "model": "digits",
            "rows": {"tensor": {"shape": [1, 8, 8], "dtype": "uint8", "data": "A" * 86 + "=="}},
            "labels": ["1"],
        },
    ),
    (
        "Reconstruct",
        {
            "model": "pumps",
            "rows": {"columns": [{"name": n, "text": [str(v)], "absent": []} for n, v in CELLS.items()]},
        },
    ),
    (
        "Score",
        {
            "model": "pumps",
            "rows": {"columns": [{"name": n, "text": ["1"], "tensor": {"shape": [1], "values": [0]}} for n in CELLS]},
        },
    ),
    ("Decode", {"model": "array", "latent": {"shape": [1, 11], "dtype": "float32", "values": [0] * 11}}),
    ("Interpolate", {"model": "array", "rows": {"tensor": {"shape": [2, 10], "values": [1] * 20}}, "steps": 3}),
    ("Fill", {"model": "pumps", "rows": {"records": [CELLS]}, "seed": 1, "offset": 1}),
    ("Sample", {"model": "digits", "count": 2, "seed": 1, "offset": 1, "labels": ["1", "2"], "prior": "normal"}),
    ("Sample", {"model": "pumps", "count": 2, "like": {"records": [CELLS]}}),
]
STANDARD = [
    ("array", {"operation": "score", "explain": 1, "on_bad_row": "mark"}, [("rows", "FP32", [1, 10], [0.5] * 10)]),
    ("digits", {"operation": "reconstruct", "label": 1}, [("rows", "UINT8", [1, 8, 8], [3] * 64)]),
    ("digits", {"operation": "score", "heatmap": True}, [("rows", "BYTES", [1], ["AAAA"])]),
    ("pumps", {"operation": "sample", "count": 2, "seed": 1}, [(name, "BYTES", [1, 1], ["1234"]) for name in CELLS]),
]


def damaged(request, chance):
    request = copy.deepcopy(request)
    for _ in range(chance.randint(1, 3)):
        holder = request
        while holder:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if key in ("model", "modelName") and chance.random() < 0.9:
                continue  # a wrong name ends a request early
            if isinstance(holder[key], dict | list) and holder[key] and chance.random() < 0.85:
                holder = holder[key]
            elif chance.random() < 0.25:
                del holder[key]
                break
            else:
                holder[key] = copy.deepcopy(chance.choice(ODD))
                break
    return request


def garbled(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3) if data and chance.random() < 0.25 else 0):
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data)


def damaged_message(kind, request, chance):
    while True:
        try:
            return json_format.ParseDict(damaged(request, chance), kind())
        except (json_format.ParseError, TypeError):
            continue


def outcomes_of(calls):
    with ThreadPoolExecutor(4) as threads:
        return Counter(threads.map(lambda call: call[0].future(call[1], timeout=60).code().name, calls))


def our_unary(server, chance):
    channel, calls = grpc.insecure_channel(server.address), []
    for name, request in chance.choices(OURS, k=COUNT):
        data = damaged_message(getattr(pb, f"{name}Request"), request, chance).SerializeToString()
        calls.append((channel.unary_unary(f"/latentd.v1.LatentService/{name}"), garbled(data, chance)))
    return outcomes_of(calls)


def our_stream(server, chance):
    items = [
        pb.Item(
            id=index,
            timeout=chance.choice([0, 0, 60, -1, float("nan")]),
            **{name.lower(): damaged_message(getattr(pb, f"{name}Request"), request, chance)},
        )
        for index, (name, request) in enumerate(chance.choices(OURS, k=COUNT))
    ]
    stream = grpc.insecure_channel(server.address).stream_stream(
        "/latentd.v1.LatentService/Stream", None, pb.StreamResponse.FromString
    )
    messages = (pb.StreamRequest(items=items[start : start + 10]).SerializeToString() for start in range(0, COUNT, 10))
    names = {code.value[0]: code.name for code in grpc.StatusCode}
    return Counter(names[answer.failure.code] for response in stream(messages) for answer in response.answers)


def standard_grpc(server, chance):
    infer, calls = grpc.insecure_channel(server.address).unary_unary("/inference.GRPCInferenceService/ModelInfer"), []
    kinds, fields = (
        {str: "stringParam", int: "int64Param", bool: "boolParam"},
        {"FP32": "fp32Contents", "UINT8": "uintContents", "BYTES": "bytesContents"},
    )
    for model, parameters, inputs in chance.choices(STANDARD, k=COUNT):
        request = {
            "modelName": model,
            "parameters": {name: {kinds[type(value)]: value} for name, value in parameters.items()},
            "inputs": [
                {"name": name, "datatype": kind, "shape": shape, "contents": {fields[kind]: data}}
                for name, kind, shape, data in inputs
            ],
        }
        message = damaged_message(inference_pb2.InferRequest, request, chance)
        if chance.random() < 0.3:
            message.raw_input_contents.extend(chance.randbytes(chance.choice([0, 5, 40, 64])) for _ in message.inputs)
        calls.append((infer, garbled(message.SerializeToString(), chance)))
    return outcomes_of(calls)


def standard_http(server, chance):
    connection, outcomes = http.client.HTTPConnection(server.url[7:]), Counter()
    for model, parameters, inputs in chance.choices(STANDARD, k=COUNT):
        tensors = [dict(zip(("name", "datatype", "shape", "data"), tensor, strict=True)) for tensor in inputs]
        tensors[0]["parameters"] = {"binary_data_size": 40} if chance.random() < 0.2 else {}
        request = {
            "id": "a",
            "parameters": parameters,
            "inputs": tensors,
            "outputs": [{"name": "score"}] * (chance.random() < 0.2),
        }
        text = json.dumps(damaged(request, chance)).replace('"x"', '"\\ud800"', chance.randint(0, 2)).encode()
        length = chance.choice([str(len(text))] * 12 + ["-1", "x", "99999"])
        connection.request(
            "POST",
            f"/v2/models/{model}/infer",
            garbled(text, chance) + chance.randbytes(40),
            {"Inference-Header-Content-Length": length},
        )
        with connection.getresponse() as response:
            response.read()
            outcomes[{200: "OK", 400: "INVALID_ARGUMENT", 500: "INTERNAL"}.get(response.status, response.status)] += 1
    return outcomes


@pytest.mark.parametrize("send", [our_unary, our_stream, standard_grpc, standard_http])
def test_malformed_requests_are_never_the_servers_fault(models, array_model, send):
    rows, stop = correlated(3, seed=1), threading.Event()

    def good_traffic(client):
        while not stop.wait(0.005):
            np.testing.assert_allclose(client.score(rows).score, array_model.score(rows).score, rtol=1e-5)

    with Server(models) as server, ThreadPoolExecutor(1) as thread:
        good = thread.submit(good_traffic, server.client("array"))
        try:
            outcomes = send(server, random.Random(0))
        finally:
            stop.set()
        good.result()
    assert not {"INTERNAL", "UNKNOWN", "UNAVAILABLE"} & set(outcomes), server.log[-3000:]
    assert outcomes.total() == COUNT and outcomes["INVALID_ARGUMENT"] > COUNT / 4 and outcomes["OK"]
