import gzip

import numpy as np
import pytest

from latentd import InvalidInput
from latentd_files.blocks import ReadPlan
from latentd_files.reading import read_blocks
from latentd_files.sources import find_sources
from support import read_rows

CLEAN = "site,load,count\nCafé,1.5,1200\nnorth,-2.25,7\nsouth,,31\n"
SEMICOLONS = "site;load;count\nCafé;1,5;1200\nnorth;-2,25;7\nsouth;;31\n"


def columns_of(tmp_path, content, name="table.csv", **wanted):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    columns = read_rows(tmp_path / name, **wanted).columns
    return {name: [None if cell != cell else cell for cell in column.tolist()] for name, column in columns.items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",,", ",?,"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
        CLEAN.replace("\nnorth", "\n\n   \n,,\nnorth") + ",,\n\n",
        "Pump report, May\n\n" + CLEAN,
        "Pump report,,\n,,\n" + CLEAN,
        "Exported by,plant 4,\nRows,3,\n,,\n" + CLEAN,
        "# made by the logger\n" + CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace("1200", "1.200"),
        SEMICOLONS.replace("1200", "1.200e+03"),
        CLEAN.replace("count\n", "count\n---,---,\n"),
        "# " + CLEAN,
        SEMICOLONS.replace("1200", "1\xa0200"),
    ],
)
def test_ways_of_saving_a_table_read_the_same(tmp_path, content):
    wanted = {"site": ["Café", "north", "south"], "load": [1.5, -2.25, None], "count": [1200, 7, 31]}
    assert columns_of(tmp_path, content) == wanted


def test_compressed_files_are_unpacked(tmp_path):
    assert columns_of(tmp_path, gzip.compress(CLEAN.encode()), "table.CSV.gz") == columns_of(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("1.5,2\n3,4\n", {"0": [1.5, 3], "1": [2, 4]}),
        ("1.5e0 2.0e0\n3.0e0 4.0e0\n", {"0": [1.5, 3], "1": [2, 4]}),
        ("5.1,setosa\n4.9,setosa\n", {"0": [5.1, 4.9], "1": ["setosa", "setosa"]}),
        ("0,1\n0.5,2\n", {"0": [0.5], "1": [2]}),
        ("town,2019,2020\nOslo,1.5,2\n", {"town": ["Oslo"], "2019": [1.5], "2020": [2]}),
        (",a\n0,5\n1,6\n", {"(column 1)": [0, 1], "a": [5, 6]}),
        ("load\n1,5\n2\n", {"load": [1.5, 2]}),
        ("a,b\nx,\ny,z\n", {"a": ["x", "y"], "b": ["", "z"]}),
        ('a, b\n1, "x, y"\n2, "z"\n', {"a": [1, 2], "b": ["x, y", "z"]}),
        ('a,b\n1,"two\nlines"\n2,z\n', {"a": [1, 2], "b": ["two\nlines", "z"]}),
        (",,,5\n1,2,3,4\n", {"0": [None, 1], "1": [None, 2], "2": [None, 3], "3": [5, 4]}),
        ("a\tb\nr1\t1\t2\nr2\t3\t4\n", {"(column 1)": ["r1", "r2"], "a": [1, 3], "b": [2, 4]}),
        ("a,b\n1,2\n-,-\n", {"a": [1, None], "b": [2, None]}),
        ('a\n1\n""\n2\n', {"a": [1, None, 2]}),
        ("a;b\n", {"a": [], "b": []}),
    ],
)
def test_headers_are_told_from_data(tmp_path, content, wanted):
    assert columns_of(tmp_path, content) == wanted


def test_an_ambiguous_number_is_refused_until_the_mark_is_named(tmp_path):
    content = "a;b\n7;1\n1,234;2\n"
    with pytest.raises(InvalidInput, match="--decimal") as raised:
        columns_of(tmp_path, content)
    assert (raised.value.row, raised.value.column) == (1, "a")
    assert columns_of(tmp_path, content, decimal="comma")["a"] == [7, 1.234]
    assert columns_of(tmp_path, content, decimal="point")["a"] == [7, 1234]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ('a,b,c\n1,"x,3\n2,y,4\n3,"z",5\n', "never closed"),
        ("2.5,3\n1,2,3\n4,5,6\n", "row 0 .*2 cells"),
        ("a;b\n1.200;1,5\n1.5;2,5\n950;3,5\n", "--decimal"),
        ('volts,tags\n3.712,"1,2"\n3.698,"4,7"\n', "--decimal"),
        (CLEAN + "Total,-0.75,1238\n", "row 3 .*totals"),
        (CLEAN + "west,1\n", r"row 3 .*2 cells"),
        ('a,b,c,d\n1,2,3,"x\n4,5,6,y\n7,8,9,z\n', "never closed"),
        ("a,b\n日本語です,1\n".encode("cp932"), "UTF-8"),
    ],
)
def test_broken_files_are_refused_with_the_cause(tmp_path, content, words):
    with pytest.raises(InvalidInput, match=f"table.csv.*{words}"):
        columns_of(tmp_path, content)


def test_late_decimals_and_ragged_rows_keep_their_places_in_a_long_file(tmp_path):
    ragged = {0, 1, 150_000, 299_999}
    lines = ["9" if row in ragged else f"{row},{row if row < 250_000 else row + 0.5},x" for row in range(300_000)]
    (tmp_path / "long.csv").write_text("a,b,c\n1,2,x\n" + "\n".join(lines))
    blocks = list(read_blocks(find_sources([str(tmp_path / "long.csv")])[0], ReadPlan()))
    assert len(blocks) > 2
    assert {block.first_row + row - 1 for block in blocks for row in block.errors} == ragged
    wanted = [np.nan if row in ragged else row + 0.5 * (row >= 250_000) for row in range(300_000)]
    np.testing.assert_array_equal(np.concatenate([block.rows.columns["b"] for block in blocks])[1:], wanted)
