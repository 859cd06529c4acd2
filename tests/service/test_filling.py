"""`fill`, `given` and a cause's range, through every interface."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tritonclient.grpc

from latentd.wire import latent_service_pb2 as pb
from latentd.wire.scores import write_scores
from latentd_training import train
from support import assert_same_rows, correlated, http, pumps, run

FRAME = pd.DataFrame(pumps(300, seed=1)).astype({"valve open": object})
GAPPY = FRAME.mask(np.random.default_rng(0).random(FRAME.shape) < 0.2).assign(serial=FRAME.serial)
RECORDS = json.loads(GAPPY.to_json(orient="records"))
CLOSE = {"atol": 1.01}  # float32's rounding may move a value by one step


def post(server, route, body):
    status, text = http(f"{server.url}/v1/models/{route}", json.dumps(body).encode())
    assert status == 200, text
    return json.loads(text)["results"]


def columns_of(frame, model):
    return {name: frame[name].to_numpy() for name in model.info().columns}


@pytest.mark.parametrize("seed", [None, 0])
def test_grpc_and_plain_json_fill_as_the_model_does(server, table_model, seed):
    wanted = table_model.fill(GAPPY, seed)
    assert_same_rows(server.client("pumps").fill(GAPPY, seed), wanted, **CLOSE)
    answered = pd.DataFrame(post(server, "pumps/fill", {"rows": RECORDS, "seed": seed}))
    assert_same_rows(columns_of(answered, table_model), wanted, **CLOSE)


def test_a_call_that_is_cut_or_has_company_draws_the_same(server, array_model):
    rows, client = correlated(120_000), server.client("array")
    rows[::50, 3] = np.nan
    np.testing.assert_allclose(client.fill(rows, seed=5), array_model.fill(rows, seed=5), atol=1e-3)
    with ThreadPoolExecutor(16) as pool:
        drawn = list(pool.map(lambda _: client.fill(rows[:1], seed=5)[0, 3], range(64)))
    np.testing.assert_allclose(drawn, array_model.fill(rows[:1], seed=5)[0, 3], atol=1e-3)


def test_open_inference_fills_and_takes_given_as_json(server, array_model):
    rows, client = correlated(4), tritonclient.grpc.InferenceServerClient(server.address)
    rows[:, 0] = np.nan
    tensor = tritonclient.grpc.InferInput("rows", rows.shape, "FP64").set_data_from_numpy(rows)
    filled = client.infer("array", [tensor], parameters={"operation": "fill", "seed": 2}).as_numpy("rows")
    np.testing.assert_allclose(filled, array_model.fill(rows, seed=2), atol=1e-3)
    drawn = client.infer("array", [], parameters={"operation": "sample", "count": 3, "given": '{"2": 1.25}'})
    assert drawn.as_numpy("rows")[:, 2].tolist() == [1.25] * 3


def test_given_values_travel(server, table_model, tmp_path):
    given = {"mode": "idle", "vibration": None, "valve open": False}
    wanted = table_model.sample(20, seed=1, given=given).rows
    assert_same_rows(server.client("pumps").sample(20, seed=1, given=given).rows, wanted, **CLOSE)
    assert [row["mode"] for row in post(server, "pumps/sample", {"count": 3, "given": given})] == ["idle"] * 3
    options = ["--given=mode=idle", "--given=vibration=", "--given=valve open=no", "--count=20", "--seed=1"]
    run("sample", f"grpc://{server.address}/pumps", *options, f"--out={tmp_path}/s.csv")
    assert_same_rows(columns_of(pd.read_csv(tmp_path / "s.csv"), table_model), wanted, **CLOSE)


def test_a_range_travels_and_released_clients_still_get_triples(server, table_model):
    rows = [{**row, "flow": 999} for row in RECORDS[:5]]
    scores = table_model.score(rows, explain=3)
    wanted = [[cause.as_json() for cause in row] for row in scores.causes]
    assert [
        [cause.as_json() for cause in row] for row in server.client("pumps").score(rows, explain=3).causes
    ] == wanted
    assert [result["causes"] for result in post(server, "pumps/score", {"rows": rows, "explain": 3})] == wanted
    write_scores(packed := pb.ScoreResponse(), scores, raw=True)
    assert {len(cause) for row in json.loads(packed.packed.causes) for cause in row} == {3}
    write_scores(plain := pb.ScoreResponse(), scores, raw=False)
    assert [[cause.high if cause.HasField("high") else None for cause in row.causes] for row in plain.causes] == [
        [cause["high"] for cause in row] for row in wanted
    ]


def test_jobs_fill_files_shards_pipes_and_through_a_server(server, models, table_model, tmp_path):
    GAPPY.to_csv(data := tmp_path / "gappy.csv", index=False)
    wanted, model = table_model.fill(GAPPY, seed=3), models / "pumps"
    run("fill", f"grpc://{server.address}/pumps", data, "--seed=3", "--keep=serial", f"--out={tmp_path}/o.parquet")
    written = pd.read_parquet(tmp_path / "o.parquet")
    assert list(written) == ["source", "row", "serial", "model_version", *wanted]
    for shard in ("0/2", "1/2"):
        run("fill", model, data, "--seed=3", f"--shard={shard}", f"--out={tmp_path}/parts/")
    piped = run("fill", model, "-", "--seed=3", "--out=-", input=data.read_text()).stdout
    for frame in (written, pd.read_parquet(tmp_path / "parts"), pd.read_csv(io.StringIO(piped))):
        assert_same_rows(columns_of(frame.astype({"speed": float}), table_model), wanted, **CLOSE)


def test_a_filled_column_keeps_its_name_whatever_it_is(tmp_path):
    table = pd.DataFrame({"source": ["web", "shop", None] * 20, "anomaly": np.random.default_rng(0).random(60)})
    table.to_csv(tmp_path / "t.csv", index=False)
    train(table, tmp_path / "model", epochs=1)
    run("fill", tmp_path / "model", tmp_path / "t.csv", f"--out={tmp_path}/o.csv")
    written = pd.read_csv(tmp_path / "o.csv")
    assert list(written) == ["_source", "row", "model_version", "source", "anomaly"]
    assert set(written.source) == {"web", "shop"}
