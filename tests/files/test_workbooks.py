import logging
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pytest

from latentd import InvalidInput
from latentd_runtime.kinds.table.codec import TableCodec
from support import dataset_of, read_rows

ROWS = [["a", "b"], *([number % 7 + 0.5, number * 37 % 11] for number in range(20))]


def saved(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_numbers_typed_as_text_follow_the_locale_and_real_ones_do_not(tmp_path):
    rows = [["a", "b", "c"], ["1,5", "1.200", 1.234], ["2", 1.234, 2], ["3", "950", 2]]
    path = saved(tmp_path / "a.xlsx", Data=rows)
    codec = TableCodec(dataset_of({name: [2.5, 3.5] for name in "abc"}).schema)
    tensor = codec.read(read_rows(path, columns=["a", "b", "c"], by_model=True)).checked()
    assert tensor.T.tolist() == [[1.5, 2, 3], [1200, 1.234, 950], [1.234, 2, 2]]


def test_the_sheet_is_the_one_with_a_table_or_the_one_named(tmp_path, caplog):
    caplog.set_level(logging.INFO, "latentd")
    assert len(dataset_of(saved(tmp_path / "one.xlsx", Notes=[["Read me"]], May=ROWS)).tensor) == 20
    assert caplog.text.count("read the sheet 'May'") == 1
    path = saved(tmp_path / "two.xlsx", May=ROWS, June=ROWS[:16])
    with pytest.raises(InvalidInput, match=r"'May', 'June'.*--sheet"):
        read_rows(path)
    with pytest.raises(InvalidInput, match=r"no sheet 'July'.*'May', 'June'"):
        read_rows(path, sheet="July")
    assert len(read_rows(path, sheet="june")) == 15


def test_the_header_row_is_counted_as_the_sheet_shows_it(tmp_path):
    path = saved(tmp_path / "a.xlsx", Data=[[], [], [None, "Report"], [None, 7, 8], [None, 2, 3]])
    assert {name: column.tolist() for name, column in read_rows(path, header_row=4).columns.items()} == {
        "7": [2],
        "8": [3],
    }


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#VALUE!", "#N/A"])
@pytest.mark.parametrize("place", [1, 5, 21])
def test_error_cells_read_as_they_do_in_csv(tmp_path, error, place):
    rows = [*ROWS[:place], [error, error], *ROWS[place:]]
    (tmp_path / "a.csv").write_text("".join(f"{a},{b}\n" for a, b in rows))
    for path in (tmp_path / "a.csv", saved(tmp_path / "a.xlsx", Data=rows)):
        if error == "#N/A":
            assert np.isnan(dataset_of(path).tensor[place - 1]).all()
        else:
            with pytest.raises(InvalidInput, match=f"row {place - 1} .*a spreadsheet error"):
                dataset_of(path, numeric=["a", "b"])


def test_times_that_differ_between_the_zip_headers_are_no_damage(tmp_path):
    content = bytearray((path := saved(tmp_path / "a.xlsx", Data=ROWS)).read_bytes())
    for member in zipfile.ZipFile(path).infolist():
        content[member.header_offset + 10] ^= 1
    path.write_bytes(content)
    assert len(read_rows(path)) == 20


@pytest.mark.parametrize("far", ["XFD1048576", "CZ900000", "XFD6000"])
def test_a_far_stray_cell_costs_no_memory(tmp_path, far):
    book = openpyxl.load_workbook(saved(tmp_path / "a.xlsx", Data=ROWS))
    book["Data"][far] = "x"
    book.save(tmp_path / "a.xlsx")
    script = """import re, sys
from latentd_files.scanning import ReadPlan, all_blocks
from latentd_files.sources import find_sources
print(sum(len(block.rows) for block in all_blocks(find_sources(sys.argv[1:]), ReadPlan())))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1] if sys.platform == "linux" else 0)"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "a.xlsx"], capture_output=True, text=True)
    rows, kilobytes = map(int, done.stdout.split())
    assert rows == 20 and kilobytes < 400_000 and "1 line of notes" in done.stderr
