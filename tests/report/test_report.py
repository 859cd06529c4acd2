"""The report, in a real browser."""

import json
import os

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

import latentd
from latentd.data.sources import find_sources
from latentd.runtime.folder import read_history
from latentd_report.page import render
from latentd_report.subject import gather
from latentd_training import train
from support import program, pumps, shared

TAG = "<img src=x onerror=alert(1)> $\\frac$"
COMMON = {"Alarms", "Worst items", "Latent space", "Training"}
FOR_IMAGES = COMMON | {"Reconstructions", "Samples", "Interpolation and arithmetic"}
FOR_TABLES = COMMON | {"Real and sampled columns", "Rows", "Columns"}


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    for flag in ["--headless", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, Service(program("chromedriver"))) as driver:
        yield driver


def show(browser, folder, data, sections):
    page = folder.with_suffix(".html")
    page.write_text(render(gather(latentd.load(folder), read_history(folder), find_sources([str(data)]))))
    browser.get_log("performance")
    browser.get(page.as_uri())
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in urls if not url.startswith(("data:", "chrome"))} == {page.as_uri()}
    assert (
        set(browser.execute_script("return [...document.querySelectorAll('h2')].map(h => h.textContent)")) == sections
    )
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    for width in (375, 1280):
        browser.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride",
            {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False},
        )
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    return browser.execute_script("return document.body.innerText")


@pytest.mark.parametrize(
    ("name", "settings", "sections", "words"),
    [
        ("mnist/t10k-images-idx3-ubyte.gz", {"latent": 2, "conditional": True}, FOR_IMAGES, "A row for each class"),
        ("cifar10/test", {"normal": ["ship", "truck"]}, FOR_IMAGES, "ROC curve"),
        ("tables/hypothyroid.csv", {"label_column": "Target", "normal": "negative"}, FOR_TABLES, "TSH: 530, expected"),
    ],
)
def test_public_data_gets_a_whole_offline_page(browser, tmp_path, name, settings, sections, words):
    train(shared(name), tmp_path / "model", epochs=2, **settings)
    assert words in show(browser, tmp_path / "model", shared(name), sections)


def test_names_and_values_like_html_stay_text(browser, tmp_path):
    frame = pd.DataFrame(pumps(200)).rename(columns={"flow": TAG}).replace({"mode": {"idle": "</td><script>$^$"}})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    train(tmp_path / "rows.csv", tmp_path / "model", epochs=2, plain=True)
    text = show(browser, tmp_path / "model", tmp_path / "rows.csv", FOR_TABLES)
    assert TAG in text and "</td><script>$^$" in text and browser.execute_script("return document.scripts.length") == 0
