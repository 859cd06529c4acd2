"""Rows out through `-` and named pipes."""

import io
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from support import LATENTD, pumps, run

ROWS = pd.DataFrame(pumps(50, seed=1))


def test_samples_flow_into_scores_with_nothing_else_on_standard_output(models, table_model):
    drawn = run("sample", models / "pumps", "--count=20", "--seed=0", "--out=-", "--format=jsonl")
    scored = run("score", models / "pumps", "-", "--out=-", "--format=jsonl", input=drawn.stdout)
    scores = [json.loads(line)["score"] for line in scored.stdout.splitlines()]
    np.testing.assert_allclose(scores, table_model.score(table_model.sample(20, seed=0).rows).score, rtol=1e-5)
    assert "Scored 20 rows" in scored.stderr
    assert "give --out a file" in run("sample", models / "digits", "--count=1", "--out=-", status=2).stderr


def test_a_row_is_answered_while_the_pipe_is_still_open(models):
    header, *lines = ROWS.to_csv(index=False).splitlines(keepends=True)
    command = [*LATENTD, "score", models / "pumps", "-", "--out=-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as job:
        job.stdin.write(header + lines[0])
        assert job.stdout.readline().startswith('"source"')
        for row in range(3):
            assert job.stdout.readline().startswith(f'"-",{row},')
            job.stdin.write(lines[row + 1])
        job.stdin.close()
        assert len(job.stdout.readlines()) == 1
    assert job.returncode == 0


def test_named_pipes_carry_rows_in_and_out(models, table_model, tmp_path):
    inlet, outlet = tmp_path / "in", tmp_path / "out.csv"
    os.mkfifo(inlet), os.mkfifo(outlet)
    with ThreadPoolExecutor(2) as threads:
        threads.submit(inlet.write_text, ROWS.to_csv(index=False))
        written = threads.submit(outlet.read_text)
        run("encode", models / "pumps", inlet, f"--out={outlet}")
    codes = pd.read_csv(io.StringIO(written.result()))
    np.testing.assert_allclose(codes.mean_0, table_model.encode(ROWS).mean[:, 0], rtol=1e-4, atol=1e-5)
    assert outlet.is_fifo()


def test_a_closed_pipe_ends_the_command_quietly(models):
    command = [*LATENTD, "sample", models / "pumps", "--count=100000000", "--out=-", "--device=cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        assert "speed" in job.stdout.readline()
        job.stdout.close()
        said = job.stderr.read().splitlines()
    assert job.returncode == 0 and [line for line in said if not line.startswith("running")] == []
