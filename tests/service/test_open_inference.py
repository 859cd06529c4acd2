"""Other projects' clients, unchanged."""

import base64
import io
import json
import queue
import re
import subprocess

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from PIL import Image
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support import ROOT, absent, correlated, http, program, pumps


@pytest.fixture
def server(any_server):
    return any_server


@pytest.fixture(params=["gRPC", "HTTP", "HTTP with JSON"])
def infer(request, server):
    module, address = (
        (tritonclient.grpc, server.address) if request.param == "gRPC" else (tritonclient.http, server.url[7:])
    )
    options = {"binary_data": False} if "JSON" in request.param else {}

    def call(model, arrays, **parameters):
        inputs = [
            module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
            for name, array in arrays.items()
        ]
        for tensor, array in zip(inputs, arrays.values(), strict=True):
            tensor.set_data_from_numpy(array, **options)
        return client.infer(model, inputs, parameters=parameters).as_numpy

    with module.InferenceServerClient(address) as client:
        assert (
            client.is_server_live()
            and client.is_server_ready()
            and client.is_model_ready("pumps")
            and not client.is_model_ready("x")
        )
        yield call


def test_tritonclient_scores_images_arrays_and_tables(infer, image_model, array_model, table_model, images):
    table, array = pumps(50, seed=1), correlated(5, seed=1).astype(np.float32)
    for model, inputs, rows in (
        (image_model, {"rows": images[:5]}, images[:5]),
        (array_model, {"rows": array}, array),
        (table_model, table, table),
    ):
        output, wanted = infer(model.name, inputs), model.score(rows)
        for name in ("score", "p_value", "anomaly", "reconstruction_error"):
            np.testing.assert_allclose(output(name), getattr(wanted, name), rtol=1e-4)


def test_the_operation_parameter_picks_the_call(infer, table_model, image_model, images):
    table = {name: column[:, None] for name, column in pumps(3, seed=1).items()}
    mean = infer("pumps", table, operation="encode")("mean")
    np.testing.assert_allclose(
        infer("pumps", {"rows": mean}, operation="decode")("flow"), table_model.decode(mean)["flow"], rtol=1e-5
    )
    assert len(json.loads(infer("pumps", table, explain=1)("causes")[0])) == 1
    assert (
        infer("digits", {}, operation="sample", count=3, seed=5, label="7")("rows")
        == image_model.sample(3, seed=5, label=7).rows
    ).all()
    assert infer("digits", {"rows": images[:2]}, heatmap=True)("heatmap").shape == (2, 8, 8)
    with pytest.raises(InferenceServerException, match="uint8"):
        infer("digits", {"rows": images[:2].astype(np.float32)})


def test_typed_contents_streams_and_metadata(server, table_model):
    stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(server.address))
    rows, request = pumps(2, seed=1), service_pb2.ModelInferRequest(model_name="pumps", id="mine")
    for tensor in stub.ModelMetadata(service_pb2.ModelMetadataRequest(name="pumps")).inputs:
        values = rows[tensor.name].tolist()
        contents = (
            {"bytes_contents": [str(v).encode() for v in values]}
            if tensor.datatype == "BYTES"
            else {"fp64_contents": values}
        )
        request.inputs.add(name=tensor.name, datatype=tensor.datatype, shape=[2], contents=contents)
    response = stub.ModelInfer(request)
    assert (response.id, response.model_version) == ("mine", table_model.version)
    np.testing.assert_allclose(
        tritonclient.grpc.InferResult(response).as_numpy("score"), table_model.score(rows).score, rtol=1e-5
    )

    answers = queue.Queue()
    with tritonclient.grpc.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        client.async_stream_infer("absent", [])
        assert isinstance(answers.get(timeout=10), InferenceServerException)
        client.async_stream_infer("array", [], parameters={"operation": "sample", "count": 4})
        assert answers.get(timeout=10).as_numpy("rows").shape == (4, 10)


@pytest.mark.parametrize("other", [7, None])
def test_json_keeps_every_digit_of_a_64_bit_identifier(server, other):
    inputs = [{"name": name, "datatype": "FP64", "shape": [2], "data": [1, 1]} for name in pumps(1) if name != "mode"]
    inputs.append({"name": "mode", "datatype": "INT64", "shape": [2], "data": [2**60 + 1, other]})
    status, body = http(f"{server.url}/v2/models/pumps/infer", {"inputs": inputs, "parameters": {"explain": 9}})
    assert status == 200 and str(2**60 + 1) in body.decode()


def test_curl_sends_an_image_file(server, image_model, images):
    file = io.BytesIO()
    Image.fromarray(images[0]).save(file, "PNG")
    body = {
        "inputs": [
            {"name": "rows", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(file.getvalue()).decode()]}
        ]
    }
    command = [program("curl"), "-sS", "-d", json.dumps(body), f"{server.url}/v2/models/digits/infer"]
    answer = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert answer["outputs"][0]["data"] == pytest.approx(image_model.score(images[:1]).score.tolist())
    statuses = [
        http(f"{server.url}/v2/models/{path}/infer", body)[0] for path in ("absent", "digits/versions/0", "array")
    ]
    assert statuses == [404, 409, 400]


@pytest.mark.parametrize(("protocol", "model"), [("grpc", "digits"), ("http", "digits"), ("grpc", "pumps")])
def test_perf_analyzer_measures_the_server(server, protocol, model):
    address = server.address if protocol == "grpc" else server.url[7:]
    options = ["--measurement-interval=200", "--stability-percentage=999", "-b", "2"]
    command = [program("perf_analyzer"), "-m", model, "-i", protocol, "-u", address, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    assert float(re.search(r"throughput: ([\d.]+)", done.stdout)[1]) > 0


def test_the_node_example_scores_a_table_row(server, table_model):
    folder = ROOT / "examples" / "node"
    if not (folder / "node_modules").exists():
        absent("npm install has not been run in examples/node")
    row = {"mode": "normal", "speed": 1500, "flow": 80, "pressure": 3, "vibration": None, "valve open": True}
    done = subprocess.run(
        [program("node"), folder / "score.js", server.address, "pumps", json.dumps(row)],
        capture_output=True,
        check=True,
    )
    answer = json.loads(done.stdout)
    assert answer["score"] == pytest.approx(float(table_model.score([row]).score[0])) and answer["cause"] == "flow"
