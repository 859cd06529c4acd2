"""What must hold for any table and any damage. The seeds are fixed."""

import csv
import json
import logging
import re
from urllib.parse import quote

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latentd import InvalidInput
from latentd_cli.app import app
from latentd_files import text
from latentd_files.blocks import ReadPlan
from latentd_files.scanning import all_blocks
from latentd_files.sources import find_sources
from latentd_training import train
from support import Server, dataset_of, http

NAMES = [
    "Δp (mbar)",
    "flow, l/min",
    'size "in"',
    "# of parts",
    "2024",
    "a;b",
    "Größe",
    "温度",
    "x|y",
    "None",
    "1st",
    "%",
]
CATEGORIES = [
    ["✓", "✗", "Δ"],
    ["$1,000", "$2,500", "free"],
    ["1,2", "4,7", "3,1"],
    ["None", "Leak", "Jam"],
    ["007", "010", "A1"],
    ["1.2.3", "1.2.4", "2.0.0"],
    ['say "hi"', "a,b", "two\nlines", "tab\there", "semi;colon"],
    ["Separator 1", "Marker 2", "Total", "# 5"],
    ["1 000", "1.000", "12%", "n.a."],
    [True, False],
    [0, 1],
]


def random_table(seed, count=150):
    random, columns = np.random.default_rng(seed), []
    for index in random.permutation(len(CATEGORIES))[:4]:
        columns.append([CATEGORIES[index][pick] for pick in random.integers(len(CATEGORIES[index]), size=count)])
    for scale, decimals in zip((1, 1000, 1e-3, 1e6), random.permutation([0, 2, 3, 6]), strict=True):
        columns.append(random.normal(3 * scale, scale, count).round(decimals + 4 * (scale < 1)).tolist())
    gaps = random.random((len(columns), count)) < random.choice([0, 0.15], (len(columns), 1))
    columns = [
        [None if gap else cell for cell, gap in zip(*pair, strict=True)] for pair in zip(columns, gaps, strict=True)
    ]
    names = random.permutation(NAMES)[: len(columns)].tolist()
    return dict(zip(names, (columns[index] for index in random.permutation(len(columns))), strict=True))


def in_every_form(table, folder):
    folder.mkdir()
    rows = [list(table), *zip(*table.values(), strict=True)]
    for name, delimiter in (("t.csv", ","), ("t.tsv", "\t")):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "t.xlsx")
    (folder / "t.jsonl").write_text("".join(json.dumps(dict(zip(table, row, strict=True))) + "\n" for row in rows[1:]))
    pq.write_table(pa.table(table), folder / "t.parquet")
    files = {path.suffix: path for path in sorted(folder.iterdir())}
    return files, {"pandas": pd.DataFrame(table), "polars": pl.DataFrame(table), "dict": table}


@pytest.mark.parametrize("seed", range(15))
def test_every_form_of_a_table_teaches_the_same(tmp_path, seed):
    """Training depends on nothing but the tensor, so these give one model, whichever form it is trained from."""
    files, frames = in_every_form(table := random_table(seed), tmp_path / "forms")
    wanted = dataset_of(table)
    assert len(wanted.schema.columns) == len(table)
    for form, data in {**files, **frames}.items():
        np.testing.assert_array_equal(dataset_of(data).tensor, wanted.tensor, form)


def test_every_form_of_a_table_scores_the_same(tmp_path):
    cases = []
    for seed, trained_from in enumerate([".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", "pandas", "polars"], 100):
        files, frames = in_every_form(table := random_table(seed), tmp_path / str(seed))
        cases.append(
            (train({**files, **frames}[trained_from], tmp_path / f"models/m{seed}", epochs=1), table, files, frames)
        )
    with Server(tmp_path / "models") as server:
        for model, table, files, frames in cases:
            scores = {form: model.score(frame).score for form, frame in frames.items()}
            with server.client(model.name) as client:
                scores |= {f"gRPC {form}": client.score(frame).score for form, frame in frames.items()}
            for form, path in files.items():
                for spec in (tmp_path / "models" / model.name, f"grpc://{server.address}/{model.name}"):
                    app(["score", str(spec), str(path), f"--out={tmp_path}/out.parquet"], standalone_mode=False)
                    scores[f"{form} by {spec}"] = pq.read_table(tmp_path / "out.parquet")["score"].to_numpy()
            inputs = [
                {
                    "name": name,
                    "datatype": "BYTES",
                    "shape": [len(cells)],
                    "data": ["" if c is None else str(c) for c in cells],
                }
                for name, cells in table.items()
            ]
            status, body = http(f"{server.url}/v2/models/{quote(model.name)}/infer", {"inputs": inputs})
            assert status == 200, body
            scores["HTTP"] = next(output["data"] for output in json.loads(body)["outputs"] if output["name"] == "score")
            for form, got in scores.items():
                np.testing.assert_allclose(got, scores["dict"], rtol=1e-5, atol=1e-6, err_msg=form)


def damaged(content, random):
    """Line ends stay, so that the count of lines is known."""
    for _ in range(random.integers(1, 4)):
        at = random.integers(content.index("\n") + 1, len(content))
        start, end = content.rfind("\n", 0, at) + 1, content.index("\n", at)
        stray = str(random.choice(['"', '"', ',"', '",', ",", "\0\0", "#", ";", " ", "\t", "\x1a", "'"]))
        content = [
            content[:at] + stray + content[at:],
            content[:start] + stray + content[start:],
            content[:end] + stray + content[end:],
            content[:at] + content[end:],
            content[:start] + content[at:],
            content[:at] + content[min(at + 1, end) :],
            content[:start] + ",".join(["#REF!"] * 4) + content[end:],
        ][random.integers(7)]
    return content


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("by_model", [True, False])
def test_damage_never_changes_the_count_of_rows_silently(tmp_path, caplog, monkeypatch, quoting, by_model):
    random, path, count = np.random.default_rng(0), tmp_path / "t.csv", 30
    names = ["mode", "speed", "flow", "note"]
    with path.open("w", newline="") as file:
        rows = [
            [random.choice(["on", "a, b"]), 500 + n * 7 % 31, n / 8, random.choice(["ok", ""])] for n in range(count)
        ]
        csv.writer(file, quoting=quoting, lineterminator="\n").writerows([names, *rows])
    clean, outcomes = path.read_text(), set()
    plan = ReadPlan(names, as_text=["mode", "note"], by_model=True) if by_model else ReadPlan()
    caplog.set_level(logging.WARNING, "latentd")
    for _ in range(200):
        monkeypatch.setattr(text, "BLOCK_BYTES", int(random.choice([400, 2**20])))
        path.write_text(content := damaged(clean, random))
        caplog.clear()
        try:
            blocks = list(all_blocks(find_sources([str(path)]), plan))
        except InvalidInput as error:
            assert re.search("--header-row|--decimal", str(error)), content
            continue
        if any("\n" in cell for block in blocks for cell in block.typed["flow"].to_pylist()):
            continue  # two cut lines made one valid row, which the model refuses for its number
        skipped = sum(map(int, re.findall(r"(\d+) (?!runs? of NUL)", "".join(caplog.messages).partition("skipped")[2])))
        padding = sum(line != "" and not line.strip("\0") for line in content.split("\n"))
        assert sum(len(block.rows) for block in blocks) + skipped + padding == count, content
        outcomes.add((bool(skipped), any(block.errors for block in blocks)))
    assert len(outcomes) == 4
