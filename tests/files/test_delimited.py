import gzip
import logging

import numpy as np
import pytest

from latentd import InvalidInput
from latentd_files.blocks import ReadPlan
from latentd_files.reading import read_blocks
from latentd_files.sources import find_sources
from latentd_runtime.kinds.table.codec import TableCodec
from saved_tables import CLEAN, learned, values_of
from support import dataset_of, read_rows

SEMICOLONS = "site;load;count\nCafé;1,5;1200\nnorth;-2,25;7\nnorth;;31\n"
WANTED = {"site": ["Café", "north", "north"], "load": [1.5, -2.25, None], "count": [1200, 7, 31]}
BY_MODEL = {"columns": list(WANTED), "as_text": ["site"], "by_model": True}


def scored(path, **options):
    """What a model of `WANTED` makes of the file."""
    schema = dataset_of(WANTED).schema
    return values_of(schema, TableCodec(schema).read(read_rows(path, **BY_MODEL, **options)).checked())


@pytest.mark.parametrize("read", [learned, scored])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.encode("cp1252") + bytes(500),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ", ").replace("north", '"north"'),
        CLEAN.replace(",,", ",?,"),
        CLEAN.replace(",,", ",None,"),
        CLEAN.replace(",,", ",NA,").replace(",", " "),
        "  site     load  count\n  Café      1.5   1200\n north    -2.25      7\n north      NaN     31\n",
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace("\nnorth", "\n\n   \n,,\nnorth") + ",,\n\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("count", "count,"),
        CLEAN.replace("0\n", "0,\n").replace("7\n", "7,\n").replace("31\n", "31,\n"),
        "Pump report, May\n\n" + CLEAN,
        'The "big pump\n' + CLEAN,
        '"Pump report\n' + CLEAN,
        "Pump report,,\n,,\n" + CLEAN,
        "Exported by,plant 4,\nRows,3,\n,,\n" + CLEAN,
        "Source,Site,City,Latitude,Longitude\nMeter,17,-,40.5,-108.5\n" + CLEAN,
        "Place,Readings,\n" + CLEAN,
        "# made by the logger\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace("1200", "1.200"),
        SEMICOLONS.replace("1200", "1.200e+03"),
        SEMICOLONS.replace("1200", "1\xa0200"),
        CLEAN.replace("count\n", "count\n---,---,\n"),
        CLEAN.replace("count\n", "count\n,kW,1/min\nSmp,Avg,Tot\n"),
        CLEAN.replace("count\n", "count\n,-,-\n"),
        CLEAN.replace("\nnorth,,", "\n\ufeffsite,load,count\nnorth,,"),
        "Run 1\n" + CLEAN.replace("\nnorth,,", "\nRun 2\nsite,load,count\nnorth,,"),
        CLEAN.replace("\nnorth,,", "\n\0\0\0\0north,,") + "\0" * 99,
        CLEAN.replace("\nnorth,,", "\n# restarted\nnorth,,"),
        CLEAN + "\n(3 rows affected)\n",
        CLEAN + "END\n\x1a",
        CLEAN + "Source: plant 4,,\n",
        CLEAN + "Total,-0.75,1238\n",
        "# " + CLEAN,
    ],
)
def test_ways_of_saving_a_table_read_the_same(saved, read, content):
    assert read(saved(content)) == WANTED


def test_compressed_files_are_unpacked(saved):
    assert scored(saved(gzip.compress(CLEAN.encode()), "table.CSV.gz")) == WANTED


def test_what_is_skipped_is_counted_in_one_line(saved, caplog):
    head = "Pump report\n\nsite,load,count\n,kW,rpm\n"
    path = saved(f"{head}Café,1.5,1200\n{head}north,-2.25,7\nnorth,,31\n\n(3 rows)\n\0\0")
    (block,) = (block for block in read_blocks(find_sources([str(path)])[0], ReadPlan(**BY_MODEL)) if len(block.rows))
    assert block.lines.tolist() == [5, 10, 11]
    assert caplog.messages == [
        f"{path}: skipped 2 lines of notes, 3 empty lines, 1 repeated header, 2 rows of units, "
        "1 run of NUL padding, 1 footer line"
    ]


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("1.5,2\n3,4\n", {"0": [1.5, 3], "1": [2, 4]}),
        ("Run 4\n1.5,2\n3,4\n", {"0": [1.5, 3], "1": [2, 4]}),
        ("1.5e0 2.0e0\n3.0e0 4.0e0\n", {"0": [1.5, 3], "1": [2, 4]}),
        ("5.1,setosa\n4.9,setosa\n", {"0": [5.1, 4.9], "1": ["setosa", "setosa"]}),
        ("0,1\n0.5,2\n", {"0": [0.5], "1": [2]}),
        ("town,2019,2020\nOslo,1.5,2\n", {"town": ["Oslo"], "2019": [1.5], "2020": [2]}),
        (",a\n4,5\n3,6\n", {"(column 1)": [4, 3], "a": [5, 6]}),
        ("a,b\nx,\ny,z\n", {"a": ["x", "y"], "b": [None, "z"]}),
        ("mode,speed\n\nidle,?\nidle,609\n", {"mode": ["idle", "idle"], "speed": [None, 609]}),
        ('a, b\n3, "x, y"\n2, "z"\n', {"a": [3, 2], "b": ["x, y", "z"]}),
        ('a,b\n3,"two\nlines, or so"\n2,z\n', {"a": [3, 2], "b": ["two\nlines, or so", "z"]}),
        ('"a\n(kW)",b\n3,4\n', {"a (kW)": [3], "b": [4]}),
        (",,,5\n2,2,3,4\n", {"0": [None, 2], "1": [None, 2], "2": [None, 3], "3": [5, 4]}),
        ("a\tb\nr1\t3\t2\nr2\t3\t4\n", {"(column 1)": ["r1", "r2"], "a": [3, 3], "b": [2, 4]}),
        ("a,b\n3,2\n-,-\n", {"a": [3, None], "b": [2, None]}),
        ('a\n3\n""\n2\n', {"a": [3, None, 2]}),
        ("site name\nNew York\nLe Mans\n", {"site name": ["New York", "Le Mans"]}),
        ("site name   flow rate\nNew York    2.5\n", {"site name": ["New York"], "flow rate": [2.5]}),
        ("a,b\nPart,3\nTotal,2\nTotal,4\n", {"a": ["Part", "Total", "Total"], "b": [3, 2, 4]}),
        ("a,b\nTotal,2\nPart,3\nTotal,4\n", {"a": ["Total", "Part", "Total"], "b": [2, 3, 4]}),
        ('a,b\n$1,2\n"$1,000",3\nfree,4\n', {"a": ["$1", "$1,000", "free"], "b": [2, 3, 4]}),
        ("load\n" + "".join(f"{n % 12},5\n" for n in range(24)), {"load": [n % 12 + 0.5 for n in range(24)]}),
    ],
)
def test_headers_are_told_from_data(saved, content, wanted):
    assert learned(saved(content)) == wanted


@pytest.mark.parametrize(
    "content",
    [
        "Oslo,5,7\nBergen,6,2\nTromsø,3,4\n",
        "error,3.2,4\n2.5,3.1,5\n2.6,3.0,7\n",
        "a,b\n2,3\noops,sorry\n4,5\n6,7\n",
        "red,small\nblue,large\nred,large\n",
        "Exported,Tuesday\nspeed,pressure\n2,3\n4,5\n",
        "speed,pressure,flow\n2,3\n4,5\n6,7\n",
    ],
)
def test_a_header_in_doubt_stops_training(saved, content):
    with pytest.raises(InvalidInput, match="--header-row"):
        learned(saved(content))


def test_the_header_row_can_be_named(saved):
    path = saved("Exported,Tuesday\n\n7,pressure\n2,3\n")
    assert learned(path, header_row=3) == {"7": [2], "pressure": [3]}
    assert learned(saved("Oslo,5\nBergen,6\n"), header_row=0) == {"0": ["Oslo", "Bergen"], "1": [5, 6]}
    with pytest.raises(InvalidInput, match="past the end"):
        learned(path, header_row=9)


def test_an_absent_header_is_not_quoted_from_the_data(saved):
    with pytest.raises(InvalidInput, match="'site', 'load', 'count'") as raised:
        scored(saved("Alice Example,1.5,7\nBob,2.5,8\n"))
    assert "Alice" not in str(raised.value)
    with pytest.raises(InvalidInput, match=r"'count'.*among 'site', 'load', 'cnt'"):
        scored(saved(CLEAN.replace("count", "cnt")))


def test_an_ambiguous_number_is_refused_until_the_mark_is_named(saved):
    path = saved("site;load;count\nnorth;7;2\nnorth;1.234;2\n")
    for read in (learned, scored):
        with pytest.raises(InvalidInput, match="--decimal") as raised:
            read(path)
        assert (raised.value.row, raised.value.column) == (1, "load")
        assert [read(path, decimal=mark)["load"] for mark in ("point", "comma")] == [[7, 1.234], [7, 1234]]


@pytest.mark.parametrize("delimiter", "\t;|,")
@pytest.mark.parametrize("kinds_of_tag", [2, 30])
def test_lists_do_not_turn_decimals_into_thousands(saved, delimiter, kinds_of_tag):
    tags = [f"{row % kinds_of_tag},2" + ",3" * (row % 4 == 0 and kinds_of_tag > 2) for row in range(120)]
    path = saved(f"volts{delimiter}tags\n" + "".join(f'3.7{n % 50:02}{delimiter}"{t}"\n' for n, t in enumerate(tags)))
    try:
        assert max(learned(path)["volts"]) < 4
    except InvalidInput as error:
        assert "--decimal" in str(error)
    read = learned(path, decimal="point")
    assert max(read["volts"]) < 4 and read["tags"] == tags


@pytest.mark.parametrize("read", [learned, scored])
@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("stray", ['"3,7"|5', '3.701|"5,5"'])
def test_one_stray_comma_makes_no_thousands(saved, read, delimiter, stray):
    rows = ["site|load|count", *(f"north|3.7{row:02}|5" for row in range(30)), f"north|{stray}"]
    with pytest.raises(InvalidInput, match=r"row 0 .*--decimal"):
        read(saved("\n".join([*rows, ""]).replace("|", delimiter)))


@pytest.mark.parametrize("read", [learned, scored])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        (CLEAN.replace("north,-", '"north,-').replace("north,,", '"north",,'), r"row 1 .*never closed \(line 3\)"),
        (CLEAN.replace("1200", '"1200'), "row 0 .*never closed"),
        (CLEAN.replace("31", '"31'), "row 2 .*never closed"),
        (CLEAN.replace("1200", '"1200').replace("31", '31"') + "north,2,3\n", "row 0 .*never closed"),
        (CLEAN + "west,1\n", r"row 3 .*2 cells"),
        (CLEAN + "nor", r"row 3 .*1 cell"),
        (CLEAN.replace("north,,", "logger restarted\nnorth,,"), r"row 2 .*1 cell"),
        (CLEAN.replace("0\n", "0,0\n").replace("7\n", "7,0\n").replace("31\n", "31,0\n"), "row 0 .*4 cells"),
        (CLEAN.replace("\n", ",\n").replace("1200", "1,200"), "row 0 .*5 cells"),
    ],
)
def test_broken_files_are_refused_with_the_cause(saved, read, content, words):
    with pytest.raises(InvalidInput, match=f"table.csv.*{words}"):
        read(saved(content))


@pytest.mark.parametrize("first", ["#REF!,#REF!,#REF!", "north,error,error", "Café,oops,7", "north,oops,oops"])
def test_a_bad_first_row_is_not_taken_for_units(saved, first):
    with pytest.raises(InvalidInput, match=r"row 0.*expected a number"):
        scored(saved(CLEAN.replace("count\n", f"count\n{first}\n")))


@pytest.mark.parametrize("footer", ["", "Total,9\n"], ids=["split by Arrow", "split line by line"])
def test_rows_know_their_lines(saved, caplog, footer):
    path = saved('note,n\r\nok,2\r\n\r\n"one\r\n\r\nmore",3\r\nok,4\r\n' + footer)
    (block,) = read_blocks(find_sources([str(path)])[0], ReadPlan())
    assert block.lines.tolist() == [2, 4, 7] and "skipped 1 empty line" in caplog.text
    assert block.rows.columns["note"].tolist() == ["ok", "one\r\n\r\nmore", "ok"]


@pytest.mark.parametrize("place", [2, 100, 20_000])
def test_a_large_cell_is_read_wherever_it_is(saved, place):
    notes = ["line, and\n" * 300_000 if row == place else "x" * 200_000 if row == 3 else "ok" for row in range(20_001)]
    path = saved("n,load,note\n" + "".join(f'{row},2,"{note}"\n' for row, note in enumerate(notes)))
    assert read_rows(path).columns["note"].tolist() == notes


def test_late_decimals_and_ragged_rows_keep_their_places_in_a_long_file(saved, caplog):
    ragged = {0, 1, 150_000, 299_999}
    lines = ["9" if row in ragged else f"{row},{row if row < 250_000 else row + 0.5},x" for row in range(300_000)]
    blocks = list(read_blocks(find_sources([str(saved("a,b,c\n1,2,x\n" + "\n".join(lines)))])[0], ReadPlan()))
    assert len(blocks) > 2 and not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert {block.first_row + row - 1 for block in blocks for row in block.errors} == ragged
    wanted = [np.nan if row in ragged else row + 0.5 * (row >= 250_000) for row in range(300_000)]
    np.testing.assert_array_equal(np.concatenate([block.rows.columns["b"] for block in blocks])[1:], wanted)
    np.testing.assert_array_equal(np.concatenate([block.lines for block in blocks]), np.arange(2, 300_003))
