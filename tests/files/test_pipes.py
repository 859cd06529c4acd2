import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from latentd_files.blocks import ReadPlan
from latentd_files.reading import read_blocks
from latentd_files.sources import FileOptions, find_sources
from support import dataset_of, pumps, run

PLAN = ReadPlan(["mode", "speed"], as_text=["mode"], by_model=True)


@pytest.mark.parametrize(
    ("kind", "writes"),
    [
        (
            "csv",
            [["Log of 2024-05-01\n", "mode,speed\n", ",rpm\n", "idle,6", "00\n"], ["boost,2400\nidle,5"], ["90\n"]],
        ),
        ("jsonl", [['{"mode": "idle", "speed": 600}\n'], ['{"mode": "boost", "speed": 2400}\n{"spe'], ['ed": 590}\n']]),
    ],
)
def test_rows_are_delivered_as_they_arrive(tmp_path, kind, writes):
    os.mkfifo(tmp_path / "pipe")
    (source,) = find_sources([str(tmp_path / "pipe")], options=FileOptions(format=kind))
    blocks = (block for block in read_blocks(source, PLAN) if len(block.rows))
    with ThreadPoolExecutor(1) as pool:
        arrival = pool.submit(next, blocks)
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            for row, (parts, speed) in enumerate(zip(writes, (600, 2400, 590), strict=True)):
                for part in parts:
                    threading.Event().wait(0.03)
                    pipe.write(part.encode())
                block = arrival.result(20)
                assert (block.first_row, block.rows.columns["speed"].tolist()) == (row, [speed])
                arrival = pool.submit(next, blocks, None)
        assert arrival.result(20) is None


def test_training_reads_a_pipe_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    content = pd.DataFrame(pumps(3000)).to_csv(index=False)
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[content], daemon=True).start()
    assert len(dataset_of(tmp_path / "pipe").tensor) == 3000


def test_standard_input_is_scored_like_a_file(tmp_path, models, table_model):
    frame = pd.DataFrame(pumps(50, seed=1))
    content = frame.to_json(orient="records", lines=True)
    run("score", models / "pumps", "-", "--format=jsonl", f"--out={tmp_path}/out.csv", input=content)
    assert pd.read_csv(tmp_path / "out.csv")["score"].tolist() == pytest.approx(table_model.score(frame).score, 1e-5)


def test_the_file_behind_standard_input_is_not_replaced(tmp_path, models):
    pd.DataFrame(pumps(5)).to_csv(tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open() as rows:
        refused = run("score", models / "pumps", "-", f"--out={tmp_path}/rows.csv", stdin=rows, status=2)
    assert "one of the inputs" in refused.stderr
