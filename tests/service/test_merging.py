"""Calls that arrive together share their work, and each still gets the answer that it would get alone."""

import asyncio
import json
import random
import struct

import grpc
import numpy as np
import pytest

from latentd.errors import InvalidInput
from latentd.wire import inference_pb2
from latentd.wire import latent_service_pb2 as pb
from latentd_service.crew import Crew
from latentd_service.engine.watcher import Watcher
from latentd_service.merging import Merger
from latentd_service.settings import ServerOptions
from support import Server, pumps

COLUMNS = {"mode": "BYTES", "speed": "INT64", "flow": "FP32", "pressure": "FP64", "vibration": "FP64"}
COLUMNS["valve open"] = "BOOL"
_DTYPES = {"INT64": np.int64, "FP32": np.float32, "FP64": np.float64, "BOOL": bool}


def table_rows(count):
    table = pumps(count, seed=1)
    return [{name: table[name][row : row + 1].tolist() for name in COLUMNS} for row in range(count)]


def framed(path, message):
    data = message.SerializeToString()
    return path, [(b"content-type", b"application/grpc")], struct.pack(">BI", 0, len(data)) + data


def raw(cells, datatype):
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(cell)) + cell.encode() for cell in cells)
    return np.array(cells, _DTYPES[datatype]).tobytes()


def standard_grpc(index, row, parameters):
    request = inference_pb2.InferRequest(id=f"call {index}" * (index % 2))
    for name, datatype in COLUMNS.items():
        request.inputs.add(name=name, datatype=datatype, shape=[1])
        request.raw_input_contents.append(raw(row[name], datatype))
    for name, value in parameters.items():
        request.parameters[name].string_param = str(value)
    return framed("/inference.GRPCInferenceService/ModelInfer", request)


def standard_json(index, row, parameters):
    inputs = [
        {"name": name, "datatype": datatype, "shape": [1, 1], "data": [[None if v != v else v for v in row[name]]]}
        for name, datatype in COLUMNS.items()
    ]
    if index == 5:
        inputs[1]["data"] = [[None]]
    body = {"id": str(index), "inputs": inputs, "parameters": parameters}
    return "/v2/models/pumps/infer", [], json.dumps(body).encode()


def standard_binary(index, row, parameters):
    contents = {name: raw(row[name], datatype) for name, datatype in COLUMNS.items()}
    inputs = [
        {"name": name, "datatype": COLUMNS[name], "shape": [1], "parameters": {"binary_data_size": len(data)}}
        for name, data in contents.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": parameters}).encode()
    headers = [(b"inference-header-content-length", b"%d" % len(text))]
    return "/v2/models/pumps/infer", headers, b"".join([text, *contents.values()])


def records(index, row, parameters):
    record = {name: cells[0] if cells else None for name, cells in row.items()}
    request = pb.ScoreRequest(rows={"records": [record]}, explain=parameters.get("explain", 0))
    return framed("/latentd.v1.LatentService/Score", request)


def columns(index, row, parameters):
    columns = [{"name": name, "text": list(map(str, cells))} for name, cells in row.items()]
    request = pb.ScoreRequest(rows={"columns": columns}, explain=parameters.get("explain", 0))
    return framed("/latentd.v1.LatentService/Score", request)


async def exchange(application, path, headers, body):
    sent, scope = [], {"type": "http", "http_version": "2", "method": "POST", "headers": headers}

    async def receive():
        return events.pop() if events else await asyncio.Future()

    async def send(event):
        sent.append(event)

    events = [{"type": "http.request", "body": body}]
    answering = application.serve({**scope, "path": path, "raw_path": path.encode()}, receive, send)
    await asyncio.sleep(0)  # as a server does: all that have arrived are handed over before any runs
    await answering
    return sent


@pytest.mark.parametrize("write", [standard_grpc, standard_json, standard_binary, records, columns])
@pytest.mark.parametrize("parameters", [{}, {"explain": 1}, {"operation": "sample", "count": 2, "seed": 1}])
@pytest.mark.parametrize("faulty", [False, True])
def test_calls_that_arrive_together_get_the_very_answers_that_they_get_alone(models, write, parameters, faulty):
    rows = table_rows(40)
    if faulty:
        rows[0]["flow"], rows[23]["pressure"] = [np.inf], [np.inf]
        # Each pair is of the right size when joined.
        rows[10]["mode"], rows[11]["mode"] = ["idle", "boost"], []
        rows[30]["speed"], rows[31]["speed"] = [], [600, 2400]
    requests = [write(index, row, parameters) for index, row in enumerate(rows)]

    async def main():
        crew = Crew(ServerOptions([], threads=1))
        await Watcher([str(models / "pumps")], crew.first.registry, crew.publish).start()
        model, prepared = crew.first.registry.find("").current.model, []
        # A stand-in for the graphs' rounding, which may differ with a batch's size.
        session, prepare = model.graphs.session, model.prepare
        model.graphs.session = lambda name: OneByOne(session(name))
        alone = [await exchange(crew.first.application, *request) for request in requests]
        counted = crew.first.registry.metrics.by_model["pumps"].calls
        once = counted.copy()
        model.prepare = lambda call: prepared.append(call) or prepare(call)
        together = await asyncio.gather(*(exchange(crew.first.application, *request) for request in requests))
        assert together == alone and counted == once + once
        assert (once.total() > sum(count for (_, code), count in once.items() if code == "OK")) == faulty
        assert faulty or "operation" in parameters or len(prepared) <= 3

    asyncio.run(main())


class OneByOne:
    def __init__(self, session):
        self._session = session

    def run(self, outputs, inputs):
        each = [self._session.run(outputs, [array[row : row + 1] for array in inputs]) for row in range(len(inputs[0]))]
        return [np.concatenate(parts) for parts in zip(*each, strict=True)]


@pytest.mark.parametrize("seed", range(20))
def test_callers_that_leave_or_fail_take_no_other_with_them(seed):
    chance = random.Random(seed)

    async def answer_all(numbers, deadline):
        await asyncio.sleep(0)
        if any(number % 7 == 0 for number in numbers):
            raise InvalidInput(f"{numbers}")
        return [-number for number in numbers]

    async def main():
        merger = Merger(answer_all)
        tasks = [asyncio.create_task(merger.answer("key", number, 0.1, 0)) for number in range(1, 31)]
        for _ in range(6):
            await asyncio.sleep(0)
            chance.choice(tasks[::5]).cancel()
        outcomes = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 20)
        for number, outcome in enumerate(outcomes, 1):
            if number % 5 != 1:
                assert str(outcome) == (f"[{number}]" if number % 7 == 0 else f"{-number}")

    asyncio.run(main())


def test_a_burst_of_4000_unary_calls_is_answered_and_counted(models, image_model, images):
    wanted = image_model.score(images[:1000]).score
    tensors = (pb.Tensor(shape=[1, 8, 8], dtype="uint8", data=image.tobytes()) for image in images[:1000])
    requests = [pb.ScoreRequest(rows=pb.Rows(tensor=tensor)).SerializeToString() for tensor in tensors]

    async def burst(address):
        async with grpc.aio.insecure_channel(address) as channel:
            score = channel.unary_unary("/latentd.v1.LatentService/Score", None, pb.ScoreResponse.FromString)
            return await asyncio.gather(*(score(request) for request in requests * 4))

    with Server(models / "digits", "--max-queued-rows=4000") as server:
        scores = [response.score[0] for response in asyncio.run(burst(server.address))]
        assert server.metric("requests_total") == server.metric("requests_total", code="OK") == 4000
    np.testing.assert_allclose(scores, np.tile(wanted, 4), rtol=1e-4)
