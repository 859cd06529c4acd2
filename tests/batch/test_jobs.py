import json
import random
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from PIL import Image

import latentd
from support import Server, eventually, free_port, http, program, pumps, run

# The command, with parts and blocks small enough that a small job has many.
IN_SMALL_PARTS = [
    sys.executable,
    "-c",
    "from latentd_files import parquet; from latentd_batch import shards; from latentd_cli.main import main;"
    "parquet._LEAST_SPAN_ROWS = 1; shards.PART_ROWS = 500; main()",
]


@pytest.fixture(scope="module")
def lake(tmp_path_factory, table_model):
    """A folder of several formats, and what scoring it must give."""
    folder, frames = tmp_path_factory.mktemp("lake"), [pd.DataFrame(pumps(6000, seed)) for seed in range(1, 6)]
    writers = {
        "a.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
        "b.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
        "day=1/c.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=1000),
        "day=2/d.parquet": lambda frame, path: frame.to_parquet(path),
        "e.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    }
    for frame, (name, write) in zip(frames, writers.items(), strict=True):
        (folder / name).parent.mkdir(exist_ok=True)
        write(frame, folder / name)
    rows = pd.concat(frames)
    return folder, rows.serial.tolist(), table_model.score(rows).score


def assert_complete(out, lake):
    table, (_, serials, scores) = pq.read_table(out), lake
    assert table["serial"].to_pylist() == serials and table["row"].to_pylist() == list(range(6000)) * 5
    np.testing.assert_allclose(table["score"], scores, rtol=1e-5)
    if out.is_dir():
        success = json.loads((out / "_SUCCESS").read_text())
        assert (success["rows"], success["anomalies"]) == (len(serials), sum(table["anomaly"].to_pylist()))
        assert not list(out.rglob(".*"))


def job(model, lake, out):
    return ["score", str(model), str(lake[0]), "--keep=serial", f"--out={out}" + "/" * (not out.suffix)]


def state_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_one_process_a_server_and_four_shards_give_the_same_rows(models, lake, server, tmp_path):
    run(*job(models / "pumps", lake, tmp_path / "file.parquet"))
    run(*job(f"grpc://{server.address}/pumps", lake, tmp_path / "served"))
    # Shard 0 runs twice at once, as an Indexed Job's may.
    workers = [
        subprocess.Popen([*IN_SMALL_PARTS, *job(models / "pumps", lake, tmp_path / "shared"), f"--shard={i}/4"])
        for i in (0, 0, 1, 2)
    ]
    assert [worker.wait() for worker in workers] == [0] * 4 and not (tmp_path / "shared/_SUCCESS").exists()
    subprocess.run([*IN_SMALL_PARTS, *job(models / "pumps", lake, tmp_path / "shared"), "--shard=3/4"], check=True)
    for name in ("file.parquet", "served", "shared"):
        assert_complete(tmp_path / name, lake)


def test_a_two_node_ray_cluster_gives_the_same_rows(models, lake, tmp_path, monkeypatch):
    for name, value in {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}.items():
        monkeypatch.setenv(name, value)  # the second keeps Ray on 127.0.0.1
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        run(*job(models / "pumps", lake, tmp_path / "out"), "--engine=ray")
        (tmp_path / "bad.csv").write_text("mode,speed,flow,pressure,vibration,valve open\nidle,x,1,1,1,1\n")
        assert (
            "bad.csv, row 0"
            in run(
                "score", models / "pumps", tmp_path / "bad.csv", f"--out={tmp_path}/bad/", "--engine=ray", status=2
            ).stderr
        )
    finally:
        cluster.shutdown()
    assert_complete(tmp_path / "out", lake)


def test_killed_twenty_times_a_job_still_has_every_row_once(models, lake, tmp_path):
    out, chance = tmp_path / "out", random.Random(0)
    command = [*IN_SMALL_PARTS, *job(models / "pumps", lake, out), "--explain=6"]
    for _ in range(20):
        before, worker = set(out.glob("*part*")), subprocess.Popen(command)
        while worker.poll() is None and set(out.glob("*part*")) == before:
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.02))
        worker.kill()
        assert worker.wait() == -signal.SIGKILL
    finished = {path: stamp for path, stamp in state_of(out).items() if path.name.startswith("part")}
    subprocess.run(command, check=True)
    assert finished and finished.items() < state_of(out).items()
    assert_complete(out, lake)


def test_a_write_that_fails_loses_nothing_and_can_be_resumed(models, lake, tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    (tmp_path / "old.csv").write_text("earlier results")
    for out in (tmp_path / "old.csv", tmp_path / "out"):
        assert "too large" in run(*job(models / "pumps", lake, out), status=1, preexec_fn=no_room).stderr
    assert (tmp_path / "old.csv").read_text() == "earlier results" and not (tmp_path / "out/_SUCCESS").exists()
    run(*job(models / "pumps", lake, tmp_path / "out"))
    assert_complete(tmp_path / "out", lake)


def test_a_changed_job_writes_nothing_and_overwrite_spares_other_files(models, lake, tmp_path):
    out, data = tmp_path / "out", tmp_path / "rows.csv"
    pd.DataFrame(pumps(10)).to_csv(data)
    run("score", models / "pumps", data, f"--out={out}/")
    (out / "_notes.txt").write_text("mine")
    before = state_of(out)
    assert "This run did 0 " in run("score", models / "pumps", data, f"--out={out}/").stdout
    assert (
        "the options changed" in run("score", models / "pumps", data, f"--out={out}/", "--explain=1", status=2).stderr
    )
    pd.DataFrame(pumps(11)).to_csv(data)
    assert "the inputs changed" in run("score", models / "pumps", data, f"--out={out}/", status=2).stderr
    assert state_of(out) == before
    run(*job(models / "pumps", lake, out), "--overwrite")
    next(out.glob("part-*")).unlink()
    run(*job(models / "pumps", lake, out))
    assert_complete(out, lake)
    assert (out / "_notes.txt").exists()
    assert "did not write" in run("score", models / "pumps", data, f"--out={tmp_path}/", "--overwrite", status=2).stderr
    assert "one of the inputs" in run("score", models / "pumps", data, f"--out={data}", status=2).stderr


def test_bad_rows_stop_the_job_or_are_marked_in_place(models, server, tmp_path):
    lines = [
        "id,mode,speed,flow,pressure,vibration,valve open",
        "007,idle,600,20,1.2,1,true",
        "8,idle,fast,20,1.2,1,true",
        "9,idle",
        "=1+1,idle,600,90,1.2,?,FALSE",
    ]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    for model in (models / "pumps", f"grpc://{server.address}/pumps"):
        command = ["score", model, tmp_path / "rows.csv", f"--out={tmp_path}/out.csv", "--keep=ID=key", "--explain=1"]
        assert "rows.csv, row 1 (counting from 0), column 'speed'" in run(*command, status=2).stderr
        assert "2 bad rows" in run(*command, "--on-bad-row=mark").stdout
        out = pd.read_csv(tmp_path / "out.csv", dtype=str).fillna("")
        assert list(out)[:4] == ["source", "row", "key", "model_version"]
        assert (
            " ".join(list(out)[4:])
            == "score p_value anomaly reconstruction_error cause_1 observed_1 expected_1 error low_1 high_1"
        )
        assert out.key.tolist() == ["007", "8", "", "'=1+1"] and out.anomaly.tolist() == ["false", "", "", "true"]
        assert (
            "text" in out.error[1]
            and "2 cells" in out.error[2]
            and (out.cause_1[3], out.observed_1[3]) == ("flow", "90")
        )
    assert "rename" in run(*command, "--keep=id=score", status=2).stderr


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_kept_times_keep_their_nanoseconds(models, tmp_path, extension):
    times = pa.array([1_700_000_000_123_456_789] * 2, pa.timestamp("ns"))
    nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1, 2], times)], ["times"])
    pq.write_table(pa.table({**pumps(2), "at": times, "log": nested}), tmp_path / "rows.parquet")
    out = tmp_path / f"out.{extension}"
    run("score", models / "pumps", tmp_path / "rows.parquet", "--keep=at", "--keep=log", "--out", out)
    assert out.read_text().count("2023-11-14 22:13:20.123456789") == 4


def test_a_bad_file_leaves_the_parts_before_it_written(models, tmp_path):
    pq.write_table(pa.table(pumps(500)), tmp_path / "a.parquet")
    rows = pd.DataFrame(pumps(1001))
    rows.loc[1000, "flow"] = np.inf
    rows.to_parquet(tmp_path / "b.parquet")
    command = ["score", models / "pumps", tmp_path / "*.parquet", f"--out={tmp_path}/out/"]
    done = subprocess.run([*IN_SMALL_PARTS, *command], capture_output=True, text=True)
    assert done.returncode == 2 and "b.parquet, row 1000" in done.stderr
    assert [pq.read_metadata(part).num_rows for part in (tmp_path / "out").glob("part-*")] == [500] * 3


def test_codes_and_samples_go_to_every_format(models, tmp_path, table_model, image_model, images):
    np.savez(tmp_path / "digits.npz", X=images[:9], y=np.arange(9))
    for extension in ("npy", "jsonl"):
        run(
            "encode",
            models / "digits",
            tmp_path / "digits.npz",
            f"--out={tmp_path}/codes.{extension}",
            *["--keep=label"] * (extension != "npy"),
        )
    codes = pd.read_json(tmp_path / "codes.jsonl", lines=True)
    np.testing.assert_allclose(np.load(tmp_path / "codes.npy"), image_model.encode(images[:9]).mean, atol=1e-5)
    np.testing.assert_allclose(codes.log_variance_1, image_model.encode(images[:9]).log_variance[:, 1], atol=1e-5)
    assert codes.label.tolist() == list(range(9))

    for name, out in (
        ("digits", "s.npy"),
        ("digits", "s.png"),
        ("digits", "pictures/"),
        ("pumps", "s.csv"),
        ("pumps", "parts/"),
    ):
        run("sample", models / name, "--count=12", "--seed=3", f"--out={tmp_path}/{out}")
    assert (np.load(tmp_path / "s.npy") == image_model.sample(12, seed=3).rows).all() and len(
        list(tmp_path.glob("pictures/*.png"))
    ) == 12
    for frame in (pd.read_csv(tmp_path / "s.csv"), pd.read_parquet(tmp_path / "parts")):
        pd.testing.assert_frame_equal(frame, pd.DataFrame(table_model.sample(12, seed=3).rows), check_dtype=False)
    run("sample", models / "pumps", "--count=24", f"--like={tmp_path}/s.csv", f"--out={tmp_path}/like.parquet")
    assert np.corrcoef(pq.read_table(tmp_path / "like.parquet")["speed"], np.tile(frame.speed, 2))[0, 1] > 0.8


def test_heat_maps_are_written_for_flagged_images_at_their_own_size(models, images, tmp_path):
    for folder, pixels in (("good", images[0]), ("odd", 255 - images[0])):
        (tmp_path / "in" / folder).mkdir(parents=True)
        Image.fromarray(pixels.repeat(5, 0).repeat(4, 1)).save(tmp_path / "in" / folder / "_DSC1.PNG")
    (tmp_path / "in/good/Thumbs.db").write_bytes(b"x")
    for _ in range(2):  # the first run's overlays must not become inputs
        run("score", models / "digits", tmp_path / "in", f"--out={tmp_path}/out.csv", f"--heatmaps={tmp_path}/in/maps")
    (overlay,) = (tmp_path / "in/maps").rglob("*.png")
    assert (
        overlay.parent.name == "odd"
        and Image.open(overlay).size == (32, 40)
        and len(pd.read_csv(tmp_path / "out.csv")) == 2
    )
    (tmp_path / "in/odd/cut.png").write_bytes(overlay.read_bytes()[:60])
    assert "cut.png" in run("score", models / "digits", tmp_path / "in", f"--out={tmp_path}/out.csv", status=2).stderr


def test_metrics_are_pushed_to_a_real_pushgateway(models, lake, tmp_path):
    url = f"127.0.0.1:{free_port()}"
    with subprocess.Popen(
        [program("prometheus-pushgateway"), f"--web.listen-address={url}", "--persistence.file="]
    ) as gateway:
        try:
            eventually(lambda: http(f"http://{url}/metrics")[0])
            run(*job(models / "pumps", lake, tmp_path / "out"), f"--pushgateway={url}")
            lines = http(f"http://{url}/metrics")[1].decode().splitlines()
        finally:
            gateway.kill()
    assert any(
        line.startswith("latentd_batch_written_rows{") and 'model="pumps"' in line and line.endswith(" 30000")
        for line in lines
    )


def test_data_models_and_output_live_in_s3_and_outlast_an_outage(object_store, lake):
    bucket = object_store.bucket()
    pa.fs.copy_files(str(lake[0]), f"{bucket}/lake", destination_filesystem=object_store.files)
    run("train", f"s3://{bucket}/lake/*.tsv", f"--out=s3://{bucket}/models/pumps", "--epochs=2")
    model = latentd.load(f"s3://{bucket}/models/pumps")
    with Server(f"s3://{bucket}/models") as server:
        assert server.client("pumps").info().model_version == model.version

    worker = subprocess.Popen(
        [
            *IN_SMALL_PARTS,
            "score",
            f"s3://{bucket}/models/pumps",
            f"s3://{bucket}/lake/",
            "--keep=serial",
            f"--out=s3://{bucket}/out/",
        ]
    )
    eventually(lambda: len(object_store.files.get_file_info(pa.fs.FileSelector(f"{bucket}/out", True))) > 3, 60)
    object_store.stop()
    assert worker.poll() is None
    time.sleep(3)
    object_store.start()
    assert worker.wait(180) == 0
    assert pq.read_table(f"{bucket}/out", filesystem=object_store.files)["serial"].to_pylist() == lake[1]
