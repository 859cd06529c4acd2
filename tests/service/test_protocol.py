"""gRPC's and HTTP's rules, with grpcio as the judge, on two ASGI servers."""

import base64
import gzip
import json
import queue
import socket
import time
import zlib

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from latentd.wire import latent_service_pb2 as pb
from support import correlated, eventually, http

OURS = "/latentd.v1.LatentService/"
ROW = {"mode": "normal", "speed": 1500, "flow": 50.0, "pressure": 3.0, "vibration": None, "valve open": True}
# As the client of 0.1.0 writes them: two merged score calls with explain=1, encode, reconstruct, sample and info.
RELEASED_MESSAGE = base64.b64decode(
    "CrIBEQAAAAAAAE5AGAIipAEKBXB1bXBzGAEilgESFgoEbW9kZRoGbm9ybWFsGgZub3JtYWwSGQoFc3BlZWQSEAAAAAAAcJdAAAAAAABwl0ASGAoE"
    "ZmxvdxIQAAAAAAAASUAAAAAAAABJQBIcCghwcmVzc3VyZRIQAAAAAAAACEAAAAAAAAAIQBIPCgl2aWJyYXRpb24aABoAEhgKCnZhbHZlIG9wZW4a"
    "BFRydWUaBFRydWUoAQqIAQgBEQAAAAAAAE5AGAEqeQoFcHVtcHMYASJuEg4KBG1vZGUaBm5vcm1hbBIRCgVzcGVlZBIIAAAAAABwl0ASEAoEZmxv"
    "dxIIAAAAAAAASUASFAoIcHJlc3N1cmUSCAAAAAAAAAhAEg0KCXZpYnJhdGlvbhoAEhIKCnZhbHZlIG9wZW4aBFRydWUKiAEIAhEAAAAAAABOQBgB"
    "OnkKBXB1bXBzGAEibhIOCgRtb2RlGgZub3JtYWwSEQoFc3BlZWQSCAAAAAAAcJdAEhAKBGZsb3cSCAAAAAAAAElAEhQKCHByZXNzdXJlEggAAAAA"
    "AAAIQBINCgl2aWJyYXRpb24aABISCgp2YWx2ZSBvcGVuGgRUcnVlCiQIAxEAAAAAAABOQBgBShUKBXB1bXBzGAEwAjgHSgZmaXR0ZWQKFggEEQAA"
    "AAAAAE5AGAFSBwoFcHVtcHM="
)


@pytest.fixture
def channel(any_server):
    with grpc.insecure_channel(any_server.address, [("grpc.use_local_subchannel_pool", 1)]) as opened:
        yield opened


def request_for(model, rows):
    tensor = pb.Tensor(shape=rows.shape, dtype=rows.dtype.name, data=rows.tobytes())
    return pb.ScoreRequest(model=model, rows=pb.Rows(tensor=tensor))


def score_on(channel):
    return channel.unary_unary(OURS + "Score", pb.ScoreRequest.SerializeToString, pb.ScoreResponse.FromString)


def stream_on(channel):
    return channel.stream_stream(OURS + "Stream", None, pb.StreamResponse.FromString)


@pytest.mark.parametrize("compression", list(grpc.Compression))
@pytest.mark.parametrize("count", [20, 5000])
def test_calls_and_streams_may_be_compressed(channel, array_model, compression, count):
    rows = correlated(count).round()
    request, wanted = request_for("array", rows), array_model.score(rows).score
    np.testing.assert_allclose(score_on(channel)(request, compression=compression).score, wanted, rtol=1e-5)
    messages = [pb.StreamRequest(items=[pb.Item(id=key, score=request)]).SerializeToString() for key in range(3)]
    answers = [a for response in stream_on(channel)(iter(messages), compression=compression) for a in response.answers]
    assert sorted(answer.id for answer in answers) == [0, 1, 2]
    np.testing.assert_allclose(answers[-1].score.score, wanted, rtol=1e-5)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_an_http_body_may_be_compressed(any_server, array_model, compress):
    rows, url = correlated(2000), f"{any_server.url}/v2/models/array/infer"
    tensor = {"name": "rows", "datatype": "FP64", "shape": rows.shape, "data": rows.tolist()}
    body = compress(json.dumps({"inputs": [tensor]}).encode())
    headers = {"Content-Encoding": "gzip" if compress is gzip.compress else "deflate"}
    scores = json.loads(http(url, body, headers)[1])["outputs"][0]["data"]
    np.testing.assert_allclose(scores, array_model.score(rows).score, rtol=1e-5)
    assert [http(url, body[:-9], headers)[0], http(url, body, {"Content-Encoding": "zip"})[0]] == [400, 422]


@pytest.mark.parametrize(
    ("method", "message", "code", "words"),
    [
        ("Absent", b"", "UNIMPLEMENTED", "no such method"),
        ("Score", b"\xff", "INVALID_ARGUMENT", "not a valid ScoreRequest"),
        ("Score", pb.ScoreRequest(model="absent"), "NOT_FOUND", "pumps"),
        ("Score", pb.ScoreRequest(model="pumps", version="é 100%\n"), "FAILED_PRECONDITION", "not é 100%"),
        ("Sample", pb.SampleRequest(model="array", count=2**30), "RESOURCE_EXHAUSTED", "100,000 rows"),
    ],
)
def test_an_error_arrives_as_its_status(channel, method, message, code, words):
    call = channel.unary_unary(OURS + method).future(getattr(message, "SerializeToString", lambda: message)())
    assert call.code().name == code and words in call.details()


def test_a_stream_answers_what_it_accepted_before_it_fails(channel):
    good = pb.StreamRequest(items=[pb.Item(id=7, sample=pb.SampleRequest(model="array", count=1))])
    stream = stream_on(channel)(iter([good.SerializeToString(), b"\xff"]))
    assert next(stream).answers[0].id == 7
    with pytest.raises(grpc.RpcError) as raised:
        next(stream)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_an_idle_stream_outlasts_the_read_timeout(channel):
    outbox = queue.Queue()
    stream = stream_on(channel)(iter(outbox.get, None))
    assert ("latentd-stream", "1") in stream.initial_metadata()
    for pause in (0, 1.3):
        time.sleep(pause)
        outbox.put(pb.StreamRequest(items=[pb.Item(list_models={})]).SerializeToString())
        assert len(next(stream).answers[0].list_models.models) == 4
    outbox.put(None)
    assert not list(stream) and stream.code() == grpc.StatusCode.OK


@pytest.mark.parametrize("how", ["deadline", "cancel", "hang up"])
def test_work_is_dropped_and_counted_once_its_caller_has_left(any_server, channel, heavy, how):
    rows = np.tile(heavy[1], (150, 1, 1))

    def ended():
        return sum(any_server.metric("requests_total", code=code) for code in ("CANCELLED", "DEADLINE_EXCEEDED"))

    before = ended(), any_server.metric("batch_rows_sum")
    if how == "hang up":
        tensor = {"name": "rows", "datatype": "UINT8", "shape": rows.shape}
        text = json.dumps({"inputs": [{**tensor, "parameters": {"binary_data_size": rows.nbytes}}]})
        head = f"Content-Length: {len(text) + rows.nbytes}\r\nInference-Header-Content-Length: {len(text)}"
        caller = socket.create_connection(("127.0.0.1", any_server.ports["http_port"]))
        caller.sendall(f"POST /v2/models/heavy/infer HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n{text}".encode())
        caller.sendall(rows.tobytes())
        leave = caller.close
    else:
        call = score_on(channel).future(request_for("heavy", rows), timeout=2 if how == "deadline" else None)
        leave = call.cancel if how == "cancel" else call.code
    eventually(lambda: any_server.metric("pending_rows"))
    leave()
    eventually(lambda: not any_server.metric("pending_rows"))
    assert ended() == before[0] + 1 and any_server.metric("batch_rows_sum") < before[1] + len(rows)


def test_a_sender_that_stalls_is_timed_out(any_server, channel):
    with socket.create_connection(("127.0.0.1", any_server.ports["http_port"]), 20) as caller:
        caller.sendall(b"POST /v2/models/array/infer HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        assert b" 408" in caller.recv(1000)
    outbox = queue.Queue()
    assert channel.stream_unary(OURS + "Score").future(iter(outbox.get, None)).code().name == "DEADLINE_EXCEEDED"
    outbox.put(None)


def test_health_can_be_checked_and_watched(channel):
    health, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest
    watch = health.Watch(request(service="pumps"))
    assert next(watch).status == health.Check(request()).status == health_pb2.HealthCheckResponse.SERVING
    assert health.Check.future(request(service="absent")).code() == grpc.StatusCode.NOT_FOUND
    watch.cancel()


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_lists_and_describes_the_service(channel, version):
    kind = reflection_pb2.ServerReflectionRequest
    path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    describe = channel.stream_stream(path, kind.SerializeToString, reflection_pb2.ServerReflectionResponse.FromString)
    listed, file = describe(iter([kind(list_services=""), kind(file_containing_symbol=OURS.strip("/"))]))
    assert OURS.strip("/") in [service.name for service in listed.list_services_response.service]
    assert b"ScoreRequest" in file.file_descriptor_response.file_descriptor_proto[0]


def test_http_paths_and_verbs(any_server, table_model):
    url = f"{any_server.url}/v2/models"
    assert json.loads(http(f"{url}/pumps/ready")[1]) == {"name": "pumps", "ready": True}
    assert json.loads(http(f"{url}/p%75mps/versions/{table_model.version}")[1])["name"] == "pumps"
    paths = ["pumps/versions/0/ready", "pumps/infer", "pumps/other", "", "absent"]
    assert [http(f"{url}/{path}")[0] for path in paths] == [503, 405, 404, 404, 404]


@pytest.mark.parametrize("text", ["\ud800", "a\udfffb"])
def test_a_lone_surrogate_is_the_callers_fault(any_server, text):
    inputs = [{"name": name, "datatype": "BYTES", "shape": [1], "data": [cell]} for name, cell in ROW.items()]
    inputs[0]["data"] = [text]
    status, body = http(f"{any_server.url}/v2/models/pumps/infer", {"inputs": inputs, "parameters": {"explain": 6}})
    assert status == 400 and b"Unicode" in body


def test_the_released_clients_messages_get_the_fields_that_it_reads(channel, table_model):
    responses = stream_on(channel)(iter([RELEASED_MESSAGE]))
    score, encode, rebuilt, sample, info = sorted((a for r in responses for a in r.answers), key=lambda a: a.id)
    wanted = table_model.score([ROW, ROW], explain=1)
    np.testing.assert_allclose(np.frombuffer(score.score.packed.score, np.float32), wanted.score, rtol=1e-5)
    np.testing.assert_allclose(np.frombuffer(score.score.packed.p_value), wanted.p_value, rtol=1e-4)
    ((column, _, _),), _ = json.loads(score.score.packed.causes)  # it takes exactly three values for a cause
    assert column == wanted.causes[0][0].column
    mean = np.frombuffer(encode.encode.mean.data, np.float32)
    np.testing.assert_allclose(mean, table_model.encode([ROW]).mean[0], rtol=1e-4, atol=1e-6)
    assert {column.name for column in rebuilt.reconstruct.rows.columns} == set(ROW)
    assert (sample.sample.seed, sample.sample.latent.shape[0]) == (7, 2)
    assert (info.get_model.model.input, info.get_model.model.model_version) == ("table", table_model.version)
