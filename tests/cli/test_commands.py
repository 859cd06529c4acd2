import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentd
from support import correlated, pumps, run


def test_the_demo_catches_the_unseen_digit(tmp_path):
    printed = run("demo", "--out", tmp_path).stdout
    words = printed.split("Caught ")[1].split()
    assert int(words[0]) > int(words[2]) / 2 and str(tmp_path / "samples.png") in printed
    assert Image.open(tmp_path / "samples.png").width > 500 and (tmp_path / "report.html").exists()


def test_help_imports_nothing_heavy():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "latentd_cli", "--help"], capture_output=True, text=True
    ).stderr
    assert "typer" in imported and not any(name in imported for name in (" torch", " onnxruntime", " pyarrow"))


def test_train_evaluate_and_inspect_a_labelled_table(tmp_path, server):
    frame = pd.DataFrame({**pumps(1500), "fault": 0.0})
    frame.loc[::30, ["flow", "fault"]] = 150, 1
    frame.to_csv(tmp_path / "log.csv", index=False)
    train = ["train", tmp_path / "log.csv", "--out", tmp_path / "m", "--label-column=fault", "--epochs=40"]
    assert "--normal" in run(*train, status=2).stderr
    printed = run(*train, "--normal=0").stdout
    assert "left out: a row counter" in printed and "3 categories" in printed
    assert "--overwrite" in run(*train, "--normal=0", status=2).stderr

    figures = json.loads(run("evaluate", tmp_path / "m", tmp_path / "log.csv", "--json").stdout)
    assert (
        figures["auroc"] > 0.99
        and figures["recall"] == 1
        and figures["false_alarm_rate"] < 0.03
        and figures["anomalies"] == 50
    )
    remote = f"grpc://{server.address}/pumps"
    assert "AUROC" in run("evaluate", remote, tmp_path / "log.csv", "--label-column=fault", "--normal=0").stdout
    assert json.loads(run("inspect", remote, "--json").stdout)["text_columns"] == ["mode", "valve open"]
    assert "Linear" in run("inspect", tmp_path / "m").stdout
    assert (
        json.loads(run("inspect", tmp_path / "m", "--json").stdout)["version"] == latentd.load(tmp_path / "m").version
    )


def test_calibrate_restores_the_rate_and_export_drops_the_history(models, array_model, tmp_path):
    np.savetxt(tmp_path / "moved.csv", 1.3 * correlated(5000, seed=1), delimiter=",")
    run("calibrate", models / "array", tmp_path / "moved.csv", "--out", tmp_path / "new")
    moved, new = 1.3 * correlated(10_000, seed=2), latentd.load(tmp_path / "new")
    assert 0.005 < new.score(moved).anomaly.mean() < 0.015 and array_model.score(moved).anomaly.mean() > 0.05
    run("export", tmp_path / "new", "--out", tmp_path / "shipped")
    assert latentd.load(tmp_path / "shipped").version == new.version != array_model.version
    assert (tmp_path / "new/history").exists() and not (tmp_path / "shipped/history").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["score", "absent", "digits", "--out=o.csv"], "not a model folder"),
        (["score", "MODEL", "absent.csv", "--out=o.csv"], "no such file"),
        (["score", "MODEL", "digits", "--out=o.csv"], "named columns"),
        (["score", "MODEL", "digits", "--out=o.xyz"], ".parquet"),
        (["score", "MODEL", "digits", "--out=o.csv", "--shard=0/2"], "folder"),
        (["score", "MODEL", "digits", "--out=o/", "--shard=2/2"], "I/N"),
        (["score", "MODEL", "digits", "--out=o/", "--heatmaps=h"], "for images"),
        (["score", "grpc://nonsense", "digits", "--out=o.csv"], "HOST:PORT"),
        (["sample", "MODEL", "--count=1", "--out=o.npy"], "text"),
        (["export", "MODEL", "--out=m", "--precision=int8"], "--data"),
        (["train", "digits", "--out=m", "--latent=0"], "--latent"),
    ],
)
def test_wrong_input_exits_2_with_one_message_and_writes_nothing(models, tmp_path, arguments, words):
    done = run(*(models / "pumps" if word == "MODEL" else word for word in arguments), status=2, cwd=tmp_path)
    assert words in done.stderr.splitlines()[-1] and not done.stdout and not list(tmp_path.iterdir())
