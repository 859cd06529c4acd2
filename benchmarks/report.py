"""A report on a million rows: how long it takes to make and to open, and how large it is. Needs Chromium."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from common import measured_command, print_hardware, print_table, timed
from latentd_training import train

ROWS, TRAINED_ROWS, COLUMNS = 1_000_000, 10_000, 10


def readings() -> pd.DataFrame:
    """Related sensors with a daily season, a row a minute, and twenty faults."""
    random, minutes = np.random.default_rng(0), np.arange(TRAINED_ROWS + ROWS)
    season = np.sin(minutes[:, None] * 2 * np.pi / 1440 + np.arange(COLUMNS))
    values = 3 * season + 0.3 * random.normal(size=season.shape)
    for start in random.integers(TRAINED_ROWS, len(values), 20):
        values[start : start + 60, random.integers(COLUMNS)] += 5
    frame = pd.DataFrame(values.round(3), columns=[f"sensor {number}" for number in range(COLUMNS)])
    return frame.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"))


def seconds_to_open(page: Path) -> float:
    """In a browser that has just started, until the chart and the list are drawn."""
    options = webdriver.ChromeOptions()
    options.binary_location = str(shutil.which("chromium"))
    quiet = ["--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
    for flag in ["--headless", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, Service(shutil.which("chromedriver"))) as browser:
        browser.get("data:,")
        seconds = timed(browser.get, page.as_uri())[1]
        for drawn in ("#timeline .point", "#list tbody tr"):
            assert browser.execute_script(f"return document.querySelector('{drawn}') !== null")
        assert f"of {ROWS:,} rows" in browser.execute_script("return document.querySelector('.headline').textContent")
    return seconds


def main() -> None:
    print_hardware()
    frame, lines = readings(), []
    with TemporaryDirectory() as scratch:
        rows, page = Path(scratch, "rows.parquet"), Path(scratch, "report.html")
        frame[TRAINED_ROWS:].to_parquet(rows, index=False)
        for kind, time in (("table", "none"), ("series", "time")):
            train(frame[:TRAINED_ROWS], Path(scratch, kind), time=time)
            seconds, megabytes = measured_command("report", Path(scratch, kind), rows, "--out", page)
            lines.append([kind, seconds, megabytes, page.stat().st_size / 1e6, seconds_to_open(page)])
    print_table(f"{ROWS:,} rows", ["model", "seconds to make", "peak MB", "page, MB", "seconds to open"], lines)


if __name__ == "__main__":
    main()
