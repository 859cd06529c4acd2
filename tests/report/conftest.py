import json
import os

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

import latentd
from latentd_files.sources import find_sources
from latentd_report.kinds.choice import view_of
from latentd_report.page import render
from latentd_report.subject import gather
from latentd_runtime.folder import read_history
from support import eventually, program


@pytest.fixture(scope="package")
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


class Page:
    """A report in the browser. Opening one checks that it is whole, offline and as narrow as a phone."""

    def __init__(self, browser, folder, data, file, **labels):
        self.browser, self.folder = browser, file.parent
        view = view_of(latentd.load(folder))
        file.write_text(render(gather(view, read_history(folder), find_sources([str(data)]), **labels)), "utf-8")
        browser.get_log("performance")
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(file.parent)})
        browser.get(file.as_uri())
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        urls = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
        assert {url for url in urls if not url.startswith(("data:", "chrome"))} == {file.as_uri()}
        assert self.script("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (375, 1280):
            metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            eventually(lambda width=width: 0.7 * width < self.find("#timeline .main-svg").size["width"] < width)
            assert self.script("document.documentElement.scrollWidth") <= width

    def script(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.script(f"[...document.querySelectorAll({selector!r})].map(each => each.textContent)")

    def button(self, text, within="body"):
        return self.find(within).find_element(By.XPATH, f".//button[starts-with(., {text!r})]")

    def column(self, name):
        return self.texts(f"#list tbody td:nth-child({self.texts('#list th').index(name) + 1})")

    def saved(self):
        self.find("#save").click()
        return eventually(lambda: [*self.folder.glob("verdicts.csv"), *self.folder.glob("verdicts.jsonl")])[0]


@pytest.fixture
def show(browser, tmp_path):
    yield lambda folder, data, **labels: Page(browser, folder, data, tmp_path / "report.html", **labels)
    assert browser.get_log("browser") == []
