"""The report, in a real browser."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

import latentd
from latentd_batch.evaluating import evaluate_sources
from latentd_files.sources import find_sources
from latentd_report.figures import detection
from latentd_report.kinds import image, table
from latentd_report.page import render
from latentd_report.subject import gather
from latentd_runtime.folder import read_history
from latentd_training import train
from support import correlated, program, pumps, shared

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


def subject_of(model, file, **options):
    return gather(model, {}, find_sources([str(file)]), **options)


def test_the_roc_curve_leaves_out_rows_without_a_label_as_evaluate_does(table_model, tmp_path):
    frame = pd.DataFrame(pumps(90, seed=1)).assign(state=["ok", "bad", None] * 30)
    frame["pressure"] += np.tile([0, 1, 3], 30)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    labels = {"label_column": "state", "normal": ["ok"]}
    figures = evaluate_sources(table_model, find_sources([str(tmp_path)]), **labels)
    caption = detection.detection_section(subject_of(table_model, tmp_path, **labels)).pictures[1].caption
    assert f"AUROC {figures.auroc:.3f}" in caption and f"{figures.false_alarm_rate:.1%} false alarms" in caption
    with pytest.raises(latentd.InvalidInput, match="no row has a normal label"):
        subject_of(table_model, tmp_path, label_column="state", normal=["okay"])


def test_original_rows_are_shown_as_they_are(tmp_path):
    random = np.random.default_rng(0)
    model = train({"flag": random.integers(0, 2, 50), "cost": random.normal(1e5, 1e4, 50)}, epochs=1)
    (tmp_path / "rows.csv").write_text("flag,cost\n2,123456\n")
    assert table.row_section(subject_of(model, tmp_path)).grids[0].rows[0] == ["original", "(unseen)", "123456"]


def test_a_file_without_a_header_may_have_gaps_that_training_had_not(array_model, tmp_path):
    rows = correlated(20)
    rows[3, 2] = np.nan
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", header=False, index=False)
    assert "Latent space" in render(subject_of(array_model, tmp_path))


@pytest.mark.parametrize(
    "convert",
    [lambda rows: rows[..., None], lambda rows: rows > 99, lambda rows: (rows.astype(np.int16) - 128) * 250],
    ids=["one channel", "booleans", "int16"],
)
@pytest.mark.filterwarnings("error:overflow")
def test_arrays_of_any_pixel_type_get_heat_maps(convert, tmp_path):
    np.save(tmp_path / "rows.npy", convert(np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)))
    assert len(image.worst_section(subject_of(train(tmp_path, epochs=1), tmp_path)).pictures) == 12


def test_arithmetic_names_no_label_for_items_without_one(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)
    np.savez(tmp_path / "rows.npz", X=pixels, y=[np.nan, 1] * 10)
    subject = subject_of(train(tmp_path, normal=["", 1], epochs=1), tmp_path)
    assert "dark items" in image.path_section(subject).pictures[-1].caption
