"""A fleet's log gives the same scores and incidents through every interface, however it is cut."""

import asyncio
import base64
import io
import json
import random
import subprocess
import sys
import time
from itertools import pairwise

import grpc
import numpy as np
import pandas as pd
import pytest

import latentd
from latentd import operations, state
from latentd.operations import pieces
from latentd.results import latest_reports
from latentd.wire import latent_service_pb2 as pb
from latentd_training import train
from support import LATENTD, Server, http, run

MACHINES, TRAINED, LATER = 3, 1500, 1200
FAULT = slice(700, 760)
# The command, with blocks and parts small enough that a small job has many.
IN_SMALL_PARTS = [
    sys.executable,
    "-c",
    "from latentd_files import parquet; from latentd_batch.series import lanes; from latentd_cli.main import main;"
    "parquet.BLOCK_ROWS = 150; lanes._PART_ROWS = 300; lanes._CHECKPOINT_SECONDS = 0; main()",
]


def fleet():
    """Machines that report every ten minutes, interleaved. In the later rows, one has a fault."""
    frames, steps = [], np.arange(TRAINED + LATER)
    for number in range(MACHINES):
        noise = np.random.default_rng(number).normal(size=(2, len(steps)))
        load = (1 + number) * (10 + 3 * np.sin(2 * np.pi * steps / 144) + 0.2 * noise[0])
        heat, broken = 2 * load + 0.3 * noise[1], np.zeros(len(steps), bool)
        broken[TRAINED:][FAULT] = number == 1
        times = pd.Timestamp("2024-01-01") + pd.to_timedelta(10 * steps, "min")
        columns = {"load": load.round(2), "heat": (heat + 25 * broken).round(2), "broken": broken.astype(int)}
        frames.append(pd.DataFrame({"time": times, "machine": f"m{number}", **columns}))
    rows = pd.concat(frames).sort_values("time", kind="stable", ignore_index=True)
    return rows[: MACHINES * TRAINED], rows[MACHINES * TRAINED :].reset_index(drop=True)


NORMAL, ROWS = fleet()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series") / "fleet"
    train(NORMAL.drop(columns="broken"), folder, group="machine", epochs=20)
    return folder


@pytest.fixture(scope="module")
def whole(folder):
    result = latentd.load(folder).score(ROWS)
    assert "m1" in [incident.group for incident in result.incidents]
    return result


@pytest.fixture(scope="module")
def served(folder):
    with Server(folder) as running:
        yield running


def outline(incidents):
    return sorted((found.group, found.start, found.end, found.open, found.rows) for found in incidents)


def assert_same(results, whole):
    np.testing.assert_allclose(np.concatenate([result.score for result in results]), whole.score, rtol=1e-5, atol=1e-5)
    assert outline(latest_reports(i for result in results for i in result.incidents)) == outline(whole.incidents)


def assert_files_same(out, incidents, whole, order=slice(None)):
    scores = pd.read_csv(out) if out.suffix == ".csv" else pd.read_parquet(out)
    np.testing.assert_allclose(scores.score, whole.score[order], rtol=1e-5, atol=1e-5)
    assert outline(pd.read_csv(incidents, parse_dates=["start", "end"]).itertuples()) == outline(whole.incidents)


def cut(*bounds):
    return [ROWS[start:stop] for start, stop in pairwise([0, *bounds, len(ROWS)])]


def test_a_tracker_gives_the_same_in_process_and_through_both_clients(folder, served, whole):
    parts = cut(1, 2, 500, *range(2090, 2130), 3000)
    for model in (latentd.load(folder), served.client()):
        tracker = model.tracker()
        assert_same([tracker.score(part) for part in parts], whole)
        assert sorted(state.unpack(tracker.state)) == ["m0", "m1", "m2"]

    async def awaited():
        tracker = latentd.AsyncClient(served.address).tracker()
        return await asyncio.gather(*map(tracker.score, parts))

    assert_same(asyncio.run(awaited()), whole)


def test_a_call_carries_its_own_groups_alone_and_a_failed_one_changes_nothing(folder, whole):
    model, sent = latentd.load(folder), []
    answer = model.answer
    model.answer = lambda call: sent.append(call) or answer(call)
    tracker = model.tracker(whole.state)
    with pytest.raises(latentd.InvalidInput) as refusal:
        tracker.score(ROWS[:3].assign(heat=[1, 2, np.inf]))
    assert refusal.value.row == 2 and tracker.state == whole.state
    tracker.score(ROWS[-1:])
    assert list(state.unpack(sent[-1].state)) == ["m2"]


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_a_client_cuts_a_long_call_by_group_and_by_time(served, whole, monkeypatch, step):
    monkeypatch.setattr("latentd.client.dispatcher.PART_ROWS", 512)
    monkeypatch.setattr(pieces, "MOST_ROWS", 500)
    monkeypatch.setattr(pieces, "MOST_GROUPS", 2)
    result = served.client().score(ROWS[::step], explain=1)
    np.testing.assert_allclose(result.score[::step], whole.score, rtol=1e-5, atol=1e-5)
    assert outline(result.incidents) == outline(whole.incidents) and len(result.causes) == len(ROWS)
    assert sorted(state.unpack(result.state)) == ["m0", "m1", "m2"]


def test_concurrent_calls_never_see_each_others_rows(folder, served):
    parts = [ROWS[start : start + 30] for start in range(0, 1200, 30)]

    async def all_at_once():
        client = latentd.AsyncClient(served.address)
        return await asyncio.gather(*map(client.score, parts))

    model = latentd.load(folder)
    for part, result in zip(parts, asyncio.run(all_at_once()), strict=True):
        assert_same([result], model.score(part))


def test_rows_that_a_released_client_merged_are_judged_alone(folder, served):
    item = pb.Item(id=1, calls=2)
    operations.SCORE.write_request(item.score, operations.score(ROWS[:60]))
    with grpc.insecure_channel(served.address) as channel:
        stream = channel.stream_stream("/latentd.v1.LatentService/Stream", None, pb.StreamResponse.FromString)
        answer = next(stream(iter([pb.StreamRequest(items=[item]).SerializeToString()]))).answers[0].score
    alone = latentd.load(folder).score(ROWS[:60].drop(columns="time"))
    np.testing.assert_allclose(np.frombuffer(answer.packed.score, np.float32), alone.score, rtol=1e-5)
    assert not answer.HasField("state")


def test_stock_grpc_and_http_hand_the_state_on(served, whole):
    first, second = (part.assign(time=part.time.astype(str)) for part in cut(2000))
    request = pb.ScoreRequest()
    for record in first.to_dict("records"):
        request.rows.records.add().update(record)
    with grpc.insecure_channel(served.address) as channel:
        score = channel.unary_unary("/latentd.v1.LatentService/Score", None, pb.ScoreResponse.FromString)
        answer = score(request.SerializeToString())
    kinds = {"time": "BYTES", "machine": "BYTES", "load": "FP64", "heat": "FP64"}
    inputs = [{"name": n, "datatype": t, "shape": [len(second)], "data": second[n].tolist()} for n, t in kinds.items()]
    body = {"parameters": {"state": base64.b64encode(answer.state).decode()}, "inputs": inputs}
    outputs = {
        o["name"]: o["data"] for o in json.loads(http(f"{served.url}/v2/models/fleet/infer", body)[1])["outputs"]
    }
    np.testing.assert_allclose([*answer.score, *outputs["score"]], whole.score, rtol=1e-5, atol=1e-5)
    assert "m1" in [json.loads(text)["group"] for text in outputs["incidents"]]
    assert served.metric("incidents_total", model="fleet") >= 1


def test_a_damaged_or_misplaced_state_is_refused(folder, served, whole, table_model):
    for model in (latentd.load(folder), served.client()):
        for damaged in (whole.state[:-1], b"scores.csv", "text"):
            with pytest.raises(latentd.InvalidInput, match="state"):
                model.score(ROWS[:1], state=damaged)
    with pytest.raises(latentd.InvalidInput, match="each row alone"):
        table_model.score([], state=whole.state)


def test_rows_without_times_leave_the_state_as_it_was(folder, served, whole):
    for model in (latentd.load(folder), served.client()):
        assert model.score(ROWS[:5].drop(columns="time"), state=whole.state).state == whole.state


def test_daily_files_follow_on_through_the_state_file(folder, whole, tmp_path):
    for day, part in enumerate(cut(2150)):
        part.to_csv(tmp_path / "day.csv", index=False)
        options = [f"--out={tmp_path}/{day}.csv", f"--incidents={tmp_path}/i{day}.csv", f"--state={tmp_path}/state"]
        run("score", folder, tmp_path / "day.csv", *options)
    pd.concat(pd.read_csv(tmp_path / f"{day}.csv") for day in (0, 1)).to_csv(tmp_path / "all.csv")
    reports = pd.concat(pd.read_csv(tmp_path / f"i{day}.csv") for day in (0, 1))
    reports.drop_duplicates(["group", "start"], keep="last").to_csv(tmp_path / "i.csv")
    assert_files_same(tmp_path / "all.csv", tmp_path / "i.csv", whole)

    before = (tmp_path / "state").read_bytes()
    ROWS[:3].assign(heat="hot").to_csv(tmp_path / "day.csv", index=False)
    run("score", folder, tmp_path / "day.csv", *options, status=2)
    assert (tmp_path / "state").read_bytes() == before
    refusal = run("score", folder, tmp_path / "day.csv", f"--state={tmp_path}/all.csv", status=2)
    assert "not one that latentd wrote" in refusal.stderr


@pytest.mark.parametrize("out", ["out.csv", "out/"])
def test_files_are_judged_in_time_order_and_written_in_input_order(folder, whole, tmp_path, out):
    (tmp_path / "logs").mkdir()
    early, late = cut(2150)
    late[::-1].to_parquet(tmp_path / "logs/day10.parquet", index=False)
    early.to_parquet(tmp_path / "logs/day9.parquet", index=False)
    options = [f"--out={tmp_path}/{out}", f"--incidents={tmp_path}/i.csv"]
    subprocess.run([*IN_SMALL_PARTS, "score", folder, tmp_path / "logs", *options], check=True)
    assert_files_same(tmp_path / out, tmp_path / "i.csv", whole, [*late.index[::-1], *early.index])


@pytest.fixture
def job(folder, tmp_path):
    ROWS.to_parquet(tmp_path / "rows.parquet")
    options = [f"--out={tmp_path}/out/", f"--incidents={tmp_path}/i.csv", f"--state={tmp_path}/state"]
    return ["score", str(folder), str(tmp_path / "rows.parquet"), *options]


def assert_job_same(tmp_path, whole):
    assert_files_same(tmp_path / "out", tmp_path / "i.csv", whole)
    assert sorted(state.unpack((tmp_path / "state").read_bytes())) == ["m0", "m1", "m2"]


def test_a_job_that_is_killed_resumes_and_one_that_is_done_stays_done(job, whole, tmp_path):
    chance = random.Random(0)
    for _ in range(4):
        before, worker = set(tmp_path.glob("out/part*")), subprocess.Popen([*IN_SMALL_PARTS, *job])
        while worker.poll() is None and set(tmp_path.glob("out/part*")) == before:
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.01))
        worker.kill()
        worker.wait()
    assert not (tmp_path / "state").exists()
    resumed = subprocess.run([*IN_SMALL_PARTS, *job], check=True, capture_output=True, text=True)
    assert f"This run did {len(ROWS):,} " not in resumed.stdout
    assert "This run did 0 " in run(*job).stdout
    assert_job_same(tmp_path, whole)


def test_shards_share_out_whole_groups(job, whole, tmp_path):
    workers = [subprocess.Popen([*IN_SMALL_PARTS, *job, f"--shard={number}/3"]) for number in (0, 0, 1)]
    assert [worker.wait() for worker in workers] == [0] * 3 and not (tmp_path / "state").exists()
    subprocess.run([*IN_SMALL_PARTS, *job, "--shard=2/3"], check=True)
    assert_job_same(tmp_path, whole)


def test_ray_shares_out_whole_groups(job, whole, tmp_path):
    run(*job, "--engine=ray")
    assert_job_same(tmp_path, whole)


def test_an_incident_in_a_pipe_is_printed_as_it_opens_and_as_it_closes(folder, whole):
    incident = next(incident for incident in whole.incidents if incident.group == "m1")
    lines = ROWS.to_csv(index=False).splitlines(keepends=True)
    during = MACHINES * (FAULT.stop - 10)
    command = [*LATENTD, "score", folder, "-", "--incidents=-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as follower:
        follower.stdin.write("".join(lines[:during]))
        follower.stdin.flush()
        header = follower.stdout.readline()
        opening = next(line for line in follower.stdout if line.startswith('"m1"'))  # while the pipe is still open
        follower.stdin.write("".join(lines[during:]))
        follower.stdin.close()
        printed = pd.read_csv(io.StringIO(header + opening + follower.stdout.read()), parse_dates=["start"])
    own = printed[printed.start == incident.start]
    assert own.open.tolist() == [True, False] and own.cause_1.tolist() == ["heat", "heat"]
    assert follower.returncode == 0


def test_evaluate_counts_incidents_and_their_delay(folder, whole, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    done = run("evaluate", folder, tmp_path / "rows.csv", "--label-column=broken", "--normal=0", "--json")
    figures = json.loads(done.stdout)["incidents"]
    assert (figures["stretches"], figures["found"], figures["raised"]) == (1, 1, len(whole.incidents))
    assert figures["median_delay"] < 20


def test_without_an_incident_the_file_still_has_its_columns(folder, models, tmp_path):
    ROWS[:30].to_csv(tmp_path / "rows.csv", index=False)
    run("score", folder, tmp_path / "rows.csv", f"--incidents={tmp_path}/i.csv")
    incidents = pd.read_csv(tmp_path / "i.csv")
    assert incidents.empty and list(incidents)[:7] == ["group", "start", "end", "open", "rows", "p_value", "cause_1"]
    assert "--time" in run("score", models / "pumps", tmp_path / "rows.csv", "--incidents=-", status=2).stderr
