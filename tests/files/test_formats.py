import gzip
import json
import os
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latentd import InvalidInput
from latentd_cli.app import app
from latentd_files.blocks import ReadPlan
from latentd_files.reading import read_blocks, spans
from latentd_files.sources import FileOptions, find_sources
from latentd_files.writing import write_arrays, write_tables
from support import dataset_of, pumps, read_rows

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "csv.bz2": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=30),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_every_table_format_scores_like_the_frame(tmp_path, table_model, extension):
    frame = pd.DataFrame(pumps(100, seed=1))
    WRITERS[extension](frame, tmp_path / f"rows.{extension}")
    scores = table_model.score(read_rows(tmp_path / f"rows.{extension}")).score
    np.testing.assert_allclose(scores, table_model.score(frame).score, rtol=1e-5)


@pytest.mark.parametrize("extension", ["parquet", "xlsx", "npy", "npz", "csv.gz", "jsonl", "idx3-ubyte"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 this is no such file"])
def test_a_damaged_file_is_refused_by_name(tmp_path, extension, content):
    (tmp_path / f"bad.{extension}").write_bytes(content)
    with pytest.raises(InvalidInput, match=f"bad.{extension}"):
        read_rows(tmp_path / f"bad.{extension}")


def test_a_key_that_a_json_line_lacks_is_missing(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"a": 1, "b": "007"}\n\n{"a": 2.5}\n')
    columns = read_rows(tmp_path / "rows.jsonl", as_text=["b"]).columns
    assert (columns["a"].tolist(), columns["b"].tolist()) == ([1, 2.5], ["007", None])


def test_json_keys_match_in_any_case_and_lines_are_accounted_for(tmp_path, caplog):
    lines = ["// pumps", '{"Flow": 1, "a": 3, "A": 4}', "", '{"flow": "1,5"}', "{oops", '\0\0{"FLOW": 1.234}']
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    source = find_sources([str(tmp_path)], options=FileOptions(decimal="comma"))[0]
    blocks = list(read_blocks(source, ReadPlan()))
    assert list(blocks[0].rows.columns) == ["Flow", "a", "A"]
    flow = np.concatenate([block.rows.columns["Flow"] for block in blocks])
    np.testing.assert_array_equal(flow, [1, 1.5, np.nan, 1.234])
    assert [line for block in blocks for line in block.lines] == [2, 4, 5, 6] and "line 5" in str(blocks[0].errors[2])
    assert "skipped 1 line of notes, 1 empty line, 1 run of NUL padding" in caplog.text


def test_far_out_times_and_odd_file_names_are_kept_and_written(tmp_path, models):
    times = pa.array([2**60] * 20, pa.timestamp("us"))
    table = pa.table({**pumps(20), "nested": pa.StructArray.from_arrays([times], ["at"])})
    with (tmp_path / os.fsdecode(b"caf\xe9.parquet")).open("wb") as file:
        pq.write_table(table, file)
    for out in ("out/scores.csv", "out/scores.jsonl", "out/parts/"):
        data = os.fsdecode(bytes(tmp_path) + b"/caf\xe9.parquet")
        app(["score", str(models / "pumps"), data, "--keep=nested", f"--out={tmp_path}/{out}"], standalone_mode=False)
    written = pd.read_csv(tmp_path / "out/scores.csv")
    assert len(written) == 20 and written["source"][0].endswith(r"caf\xe9.parquet") and "at" in written["nested"][0]
    assert dataset_of(data).schema.left_out.keys() >= {"reading"}


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, lambda array: array.astype(">f4")])
def test_arrays_are_read_in_any_layout(tmp_path, convert):
    array = np.arange(24.0).reshape(4, 2, 3)
    np.save(tmp_path / "a.npy", convert(array))
    np.savez_compressed(tmp_path / "a.npz", X=convert(array), y=np.arange(4))
    assert read_rows(tmp_path / "a.npy").tolist() == read_rows(tmp_path / "a.npz").tolist() == array.tolist()


def test_pickles_and_cut_arrays_are_refused(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    np.save(tmp_path / "cut.npy", np.zeros((9, 9)))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-1])
    for name, words in (("pickle", "unsafe"), ("cut", "cut short")):
        with pytest.raises(InvalidInput, match=words):
            read_rows(tmp_path / f"{name}.npy")


def test_the_labels_beside_an_idx_file_are_found(tmp_path):
    (tmp_path / "x-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, 2, 4, 4) + bytes(range(32)))
    )
    (tmp_path / "x-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 2) + bytes([7, 9]))
    (source,) = find_sources([str(tmp_path)])
    (block,) = read_blocks(source, ReadPlan())
    assert block.rows[1, 3, 3] == 31 and block.labels.tolist() == [7, 9]


def test_spans_cover_every_row_once(tmp_path):
    values = np.arange(1_200_000)
    np.save(tmp_path / "a.npy", values)
    pq.write_table(pa.table({"0": values}), tmp_path / "a.parquet", row_group_size=100_000)
    for source in find_sources([str(tmp_path)]):
        blocks = [block for span in spans(source) for block in read_blocks(source, ReadPlan(), span)]
        assert len(spans(source)) > 1 and all(block.column("0")[0] == block.first_row for block in blocks)
        assert (np.concatenate([block.column("0") for block in blocks]) == values).all()


def test_folders_globs_and_partitions(tmp_path):
    for path in ("site=a/one.csv", "site=b%20c/two.CSV", "site=a/.hidden.csv", "_temporary/three.csv", "notes.txt"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("x,y\n1,2\n")
    assert read_rows(tmp_path).columns["site"].tolist() == ["a", "b c"]
    assert [len(find_sources([f"{tmp_path}/{glob}"])) for glob in ("**/*.csv", "site=*", "*.txt")] == [1, 2, 1]
    with pytest.raises(InvalidInput, match="no such file"):
        find_sources([f"{tmp_path}/*.parquet"])


def test_csv_output_holds_no_formulas(tmp_path):
    cells = ["=1+1", "+cmd|x", "@SUM(A1)", "-2+3", "\tx", "-200", "a=b", None]
    for extension in ("csv", "jsonl"):
        with (tmp_path / f"out.{extension}").open("wb") as file:
            write_tables(file, extension, [pa.table({"=name": cells, "n": range(8)})])
    written = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert written["'=name"].tolist() == ["'=1+1", "'+cmd|x", "'@SUM(A1)", "'-2+3", "'\tx", "-200", "a=b", ""]
    assert [json.loads(line)["=name"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == cells


def test_arrays_are_written_a_part_at_a_time(tmp_path):
    parts = [np.ones((0, 3)), np.zeros((100_000, 3)), np.ones((2, 3))]
    with (tmp_path / "out.npy").open("wb") as file:
        write_arrays(file, parts)
    assert (np.load(tmp_path / "out.npy") == np.concatenate(parts)).all()
