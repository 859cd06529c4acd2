import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import latentd
from latentd.wire import latent_service_pb2 as pb
from latentd_service.engine.batcher import StageTiming
from latentd_training import train
from support import Server, correlated, eventually, http, program, pumps, run

ROW = {"mode": "normal", "speed": 1500, "flow": 50.0, "pressure": 3.0, "vibration": None, "valve open": True}


def grpcurl(server, method, request):
    command = [
        program("grpcurl"),
        "-plaintext",
        "-emit-defaults",
        "-d",
        json.dumps(request),
        server.address,
        f"latentd.v1.LatentService/{method}",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else done.stderr


def unary(server, method, kind):
    return grpc.insecure_channel(server.address).unary_unary(
        f"/latentd.v1.LatentService/{method}", lambda m: m.SerializeToString(), kind.FromString
    )


def test_grpcurl_uses_the_service_through_reflection(server, table_model, image_model, images):
    scored = grpcurl(server, "Score", {"model": "pumps", "rows": {"records": [ROW]}, "explain": 1})
    assert scored["score"] == pytest.approx(table_model.score([ROW]).score.tolist()) and scored["anomaly"] == [False]
    tensor = {"shape": [1, 8, 8], "values": images[0].ravel().tolist()}
    assert grpcurl(server, "Score", {"model": "digits", "rows": {"tensor": tensor}})["score"] == pytest.approx(
        image_model.score(images[:1]).score.tolist()
    )
    assert (
        grpcurl(server, "Sample", {"model": "pumps", "count": 2, "seed": 1})["rows"]["columns"][0]["text"]
        == table_model.sample(2, seed=1).rows["mode"].tolist()
    )
    assert len(grpcurl(server, "ListModels", {})["models"]) == 3
    refused = grpcurl(server, "Score", {"model": "digits", "rows": {"tensor": {"values": [1, 2]}}})
    assert "InvalidArgument" in refused and "[N, 8, 8]" in refused


def test_health_is_served_over_grpc_and_http(server):
    health = health_pb2_grpc.HealthStub(grpc.insecure_channel(server.address))
    for name in ("", "pumps", "liveness"):
        assert (
            health.Check(health_pb2.HealthCheckRequest(service=name)).status == health_pb2.HealthCheckResponse.SERVING
        )
    assert [http(f"{server.url}/v2/health/{probe}")[0] for probe in ("live", "ready")] == [200, 200]


def test_metrics_count_calls_rows_alarms_and_gaps(models, table_model):
    rows = pumps(500, seed=1)
    rows["mode"][:7] = "reverse"
    with Server(models / "pumps") as server:
        result = server.client().score(rows)
        for name in ("other", "../../etc"):
            with pytest.raises(latentd.ModelNotFound):
                server.client(name).score(rows)
        assert (
            server.metric("requests_total", model="pumps", method="score", code="OK")
            == server.metric("request_seconds_count")
            == 1
        )
        assert server.metric("requests_total", model="", code="NOT_FOUND") == 2
        assert server.metric("rows_total") == server.metric("batch_rows_sum") == server.metric("p_value_count") == 500
        assert server.metric("anomalies_total") == result.anomaly.sum() == server.metric("p_value_bucket", le="0.01")
        assert server.metric("unseen_values_total", column="mode") == 7
        assert server.metric("missing_values_total", column="vibration") == np.isnan(rows["vibration"]).sum()
        assert server.metric("model_info", version=table_model.version, device=table_model.device) == 1
        assert (server.metric("false_alarm_rate"), server.metric("calibration_rows")) == (0.01, 4000)
        text = http(f"{server.url}/metrics")[1].decode()
    assert all(line.startswith(("#", "latentd_")) for line in text.splitlines()) and "etc" not in text
    assert subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True).returncode == 0


@pytest.mark.parametrize("taken", ["grpc", "http"])
def test_a_taken_port_is_an_error(server, models, taken):
    refused = run(
        "serve",
        models / "array",
        "--grpc-port=0",
        "--http-port=0",
        f"--{taken}-port={server.ports[f'{taken}_port']}",
        status=2,
    )
    assert "in use" in refused.stderr


def test_a_call_past_the_row_limit_is_refused_at_once(server):
    with pytest.raises(grpc.RpcError) as raised:
        unary(server, "Sample", pb.SampleResponse)(pb.SampleRequest(model="digits", count=2**30))
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_the_client_splits_a_call_whose_answer_is_too_large(tmp_path):
    rows = np.random.default_rng(0).integers(0, 256, (20, 64, 64), np.uint8)
    model = train(rows, tmp_path / "large", arch="mlp", hidden=[4], epochs=1)
    with Server(tmp_path / "large") as server:
        assert (server.client().sample(4000, seed=0).rows == model.sample(4000, seed=0).rows).all()
        assert server.metric("requests_total", code="RESOURCE_EXHAUSTED") == 1


def test_a_full_queue_refuses_stock_clients_and_ours_backs_off(heavy):
    folder, rows = heavy
    request = pb.ScoreRequest(rows=pb.Rows(tensor=pb.Tensor(shape=rows.shape, dtype="uint8", data=rows.tobytes())))
    with Server(folder, "--max-queued-rows=64", "--threads=1") as server, ThreadPoolExecutor(12) as threads:
        score = unary(server, "Score", pb.ScoreResponse)
        codes = {call.code() for call in [score.future(request) for _ in range(40)]}
        assert codes == {grpc.StatusCode.OK, grpc.StatusCode.RESOURCE_EXHAUSTED}
        refused = server.metric("requests_total", code="RESOURCE_EXHAUSTED")
        assert set(threads.map(lambda _: len(server.client().score(rows)), range(12))) == {64}
        assert server.metric("requests_total", code="RESOURCE_EXHAUSTED") > refused


def test_a_huge_call_holds_up_neither_small_ones_nor_other_models(heavy, models):
    folder, rows = heavy
    many = np.tile(rows, (200, 1, 1))
    request = pb.ScoreRequest(
        model="heavy", rows=pb.Rows(tensor=pb.Tensor(shape=many.shape, dtype="uint8", data=many.tobytes()))
    )
    with Server(folder, models / "array", "--threads=1") as server:
        huge = unary(server, "Score", pb.ScoreResponse).future(request)
        eventually(lambda: server.metric("pending_rows") == len(many))
        assert len(server.client("heavy").score(rows[:1])) == len(server.client("array").score(correlated(1))) == 1
        assert http(f"{server.url}/v2/health/live")[0] == 200 and not huge.done()
        huge.cancel()
        eventually(lambda: server.metric("pending_rows") == 0)
        assert server.metric("batch_rows_sum", model="heavy") < len(many)


def test_a_client_that_reads_nothing_stops_being_served(models):
    item = pb.Item(sample=pb.SampleRequest(count=2000, raw=True))
    stop = threading.Event()

    def requests():
        for _ in range(5000):
            yield pb.StreamRequest(items=[item]).SerializeToString()
            time.sleep(0.0005)
        stop.wait(20)

    with Server(models / "array") as server:
        before = server.metric("process_resident_memory_bytes")
        stream = grpc.insecure_channel(server.address).stream_stream("/latentd.v1.LatentService/Stream")(requests())
        time.sleep(3)
        eventually(lambda: server.metric("pending_rows") == 0)
        assert 0 < server.metric("requests_total", code="OK") < 400
        assert server.metric("process_resident_memory_bytes") - before < 150e6
        stop.set()
        stream.cancel()


def test_sigterm_finishes_what_was_accepted(heavy):
    folder, rows = heavy
    many = np.tile(rows, (6, 1, 1))
    request = pb.ScoreRequest(rows=pb.Rows(tensor=pb.Tensor(shape=many.shape, dtype="uint8", data=many.tobytes())))
    body = {"inputs": [{"name": "rows", "datatype": "UINT8", "shape": many.shape, "data": many.ravel().tolist()}]}
    with (
        Server(folder, "--threads=1", "--drain-delay=0.3", "--max-queued-rows=100000") as server,
        ThreadPoolExecutor(8) as threads,
    ):
        score, client = unary(server, "Score", pb.ScoreResponse), server.client()
        calls = [
            threads.submit(lambda: http(f"{server.url}/v2/models/heavy/infer", body)[0] == 200 and len(many))
            for _ in range(2)
        ]
        calls += [threads.submit(lambda: len(score(request).score)) for _ in range(3)]
        calls += [threads.submit(lambda: len(client.score(many))) for _ in range(3)]
        eventually(lambda: server.metric("pending_rows") + server.metric("rows_total") == 8 * len(many))
        server.process.terminate()
        eventually(lambda: http(f"{server.url}/v2/health/ready")[0] == 503)
        assert [call.result() for call in calls] == [len(many)] * 8
        assert server.process.wait(10) == 0
    assert all(json.loads(line)["level"] == "info" for line in server.lines)


def test_spans_reach_an_opentelemetry_collector(models, recorder):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    trace = "0af7651916cd43dd8448eb211c80319c"
    with Server(models / "array", env={"OTEL_EXPORTER_OTLP_ENDPOINT": recorder.url}) as server:
        unary(server, "Sample", pb.SampleResponse)(
            pb.SampleRequest(count=1), metadata=[("traceparent", f"00-{trace}-b7ad6b7169203331-01")]
        )
        assert server.stop() == 0
    (span,) = ExportTraceServiceRequest.FromString(recorder.bodies["/v1/traces"]).resource_spans[0].scope_spans[0].spans
    assert (span.name, span.trace_id.hex()) == ("latentd.sample", trace)


@pytest.mark.parametrize("per_row", [1e-7, 3e-5, 0.0019, 0.004, 1.0])
def test_a_full_batch_gives_every_core_the_same_work(per_row):
    rows = StageTiming(per_row, per_row, least_batch=6).batch_rows
    assert rows % 6 == 0 and 6 <= rows <= max(6, 0.02 / per_row)
