"""A reviewer at work, in a real browser."""

import base64
import json

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys

import latentd
from latentd_report.kinds import table, table_insides
from latentd_training import train
from support import eventually, pumps, shared

TAG = "<img src=x onerror=alert(1)> </script> $\\frac$"
BROKEN = {"pressure": np.arange(40, 400, 12), "flow": np.arange(505, 560, 10)}


@pytest.fixture
def without_insides(monkeypatch):
    monkeypatch.setattr(table_insides, "sections", lambda subject: [])


@pytest.fixture
def faulty(tmp_path):
    """Below a title and an empty line, so that row 0 is line 4."""
    rows = pd.DataFrame(pumps(800, seed=1)).assign(state="ok")
    for column, at in BROKEN.items():
        rows.loc[at, [column, "state"]] = pd.DataFrame({column: rows[column][at] * 3, "state": "bad"})
    (tmp_path / "today.csv").write_text("Pumps, as exported\n\n" + rows.to_csv(index=False))
    return tmp_path / "today.csv", rows


def test_alarms_are_found_sorted_filtered_and_marked(show, models, table_model, faulty, without_insides):
    file, rows = faulty
    page, result = show(models / "pumps", file, label_column="state", normal=["ok"]), table_model.score(rows, explain=1)
    flagged = np.flatnonzero(result.anomaly)
    assert page.texts(".headline") == [f"{len(flagged)} of 800 rows in {file} are flagged."]
    assert "About 8 would be by chance" in page.texts("#reading")[0] and not page.texts(".warnings li")
    assert page.texts("h2") == ["When", "Alarms", "Against the labels", "Inside the model"]
    assert page.column("Where")[0] == f"line {result.score.argmax() + 4}"

    page.button("Where").send_keys(Keys.ENTER)
    assert (
        page.column("Name") == rows.serial[flagged[:25]].tolist() and page.column("Time")[0] == rows.taken[flagged[0]]
    )
    page.button("Next").send_keys(Keys.ENTER)
    assert page.column("Where") == [f"line {row + 4}" for row in flagged[25:50]]

    by_flow = [row for row in flagged if result.causes[row][0].column == "flow"]
    page.button(f"flow: {len(by_flow)}").send_keys(Keys.SPACE)
    assert page.column("Name") == rows.serial[by_flow].tolist()
    page.browser.switch_to.active_element.send_keys(Keys.SPACE)
    page.find("#filter").send_keys(rows.serial[52].lower())
    assert page.column("Where") == ["line 56"]
    page.button("Right", "#list").send_keys(Keys.ENTER)
    page.find("#filter").send_keys(Keys.CONTROL, "a", Keys.NULL, rows.serial[505])
    page.button("Wrong", "#list").click()

    page.browser.refresh()
    page.find("#unmarked").click()
    assert page.texts("#page")[0].endswith(f"of {len(flagged) - 2}")
    saved = page.saved()
    taught = train(pumps(1000), feedback=saved, epochs=20)
    assert taught.score(rows.loc[[52, 505]]).anomaly.tolist() == [True, False]
    verdicts = pd.read_csv(saved).sort_values("verdict")
    assert verdicts.verdict.tolist() == ["anomaly", "normal"]
    np.testing.assert_allclose(table_model.score(verdicts).score, result.score[[52, 505]], rtol=1e-5)


def test_the_rate_and_the_zoom_decide_what_is_listed(show, models, table_model, faulty, without_insides):
    file, rows = faulty
    page, p_values = show(models / "pumps", file, label_column="state", normal=["ok"]), table_model.score(rows).p_value
    page.find("#rate").send_keys(Keys.RIGHT, Keys.RIGHT)
    caught = ((p_values <= 0.05) & (rows.state == "bad")).sum()
    assert f"At 5%, {(p_values <= 0.05).sum()} rows would be flagged" in page.texts("#rate-effect")[0]
    assert f"catches {caught} of the 36 labelled anomalies" in page.texts("#rate-effect")[0]
    assert page.texts("#page")[0].endswith(f"of {(p_values <= 0.05).sum()}")

    page.button("Zoom in").send_keys(Keys.ENTER)
    page.button("Later").send_keys(Keys.ENTER)
    assert min(int(place.split()[1]) for place in page.column("Where")) > 400
    page.button("Show all").click()
    area = page.find("#timeline .nsewdrag")
    ActionChains(page.browser).move_to_element(area).click_and_hold().move_by_offset(-200, 0).release().perform()
    eventually(lambda: all(200 < int(place.split()[1]) < 410 for place in page.column("Where")))
    page.button("Show all").click()

    dot = page.find("#timeline .trace:nth-child(2) .point")
    ActionChains(page.browser).move_to_element(dot).pause(0.3).click().perform()
    eventually(lambda: page.script("document.activeElement.tagName") == "TR")

    page.browser.execute_script("dispatchEvent(new Event('beforeprint'))")
    assert len(page.column("Where")) == (p_values <= 0.05).sum()
    assert base64.b64decode(page.browser.print_page()).startswith(b"%PDF")


def test_a_list_past_its_limit_says_so_and_a_quiet_file_lists_nothing(
    show, models, table_model, faulty, without_insides, monkeypatch
):
    file, rows = faulty
    monkeypatch.setattr(table, "_MOST_ITEMS", 7)
    page = show(models / "pumps", file)
    assert len(page.column("Where")) == 7 and "holds the 7 most unusual" in page.texts("#list-summary")[0]
    rows[table_model.score(rows).p_value > 0.05].to_csv(file, index=False)
    page = show(models / "pumps", file)
    assert page.texts(".headline")[0].startswith("None of") and not page.find("#review").is_displayed()


def test_zooming_in_on_an_incident_shows_the_sensor_against_what_was_expected(show, tmp_path, without_insides):
    steps = np.arange(2400)
    noise, load = np.random.default_rng(0).normal(size=(2, 2400)), 10 + 3 * np.sin(steps * 2 * np.pi / 24)
    times = pd.date_range("2024-01-01", periods=2400, freq="h")
    rows = pd.DataFrame({"time": times, "load": load + 0.2 * noise[0], TAG: 2 * load + 0.3 * noise[1]})
    rows.loc[2100:2130, TAG] += 15
    train(rows[:1500], tmp_path / "model", epochs=20)
    rows[1500:].to_csv(tmp_path / "log.csv", index=False)
    incidents = latentd.load(tmp_path / "model").score(rows[1500:]).incidents
    page = show(tmp_path / "model", tmp_path / "log.csv")
    assert page.texts("#incident-list td:first-child") == [str(incident.start) for incident in incidents]
    assert len(page.texts("#timeline .shapelayer path, #timeline .layer-below .shape-group")) > len(incidents)

    number = [incident.start for incident in incidents].index(times[2100])
    page.find(f"#incident-list tbody tr:nth-child({number + 1}) button").send_keys(Keys.ENTER)
    assert page.texts(".sensor .ytitle")[0] == TAG
    read, expected = page.script("document.querySelector('.sensor').data.map(({x, y}) => ({x, y}))")
    at = read["x"].index(str(times[2100]))
    assert read["y"][at] == pytest.approx(rows[TAG][2100]) and abs(expected["y"][at] - 2 * load[2100]) < 4
    assert str(times[2100]) in page.column("Time")
    page.button("Right", "#list").click()
    assert set(pd.read_csv(page.saved())) == {"time", "load", TAG, "verdict"}


def test_photographs_are_listed_with_their_heat_maps(show, tmp_path):
    train(shared("tiles/train/good"), tmp_path / "model", arch="conv", image_size=32, epochs=2, false_alarm_rate=0.2)
    page = show(tmp_path / "model", shared("tiles/test/break"))
    files = sorted(shared("tiles/test/break").iterdir())
    worst = files[latentd.load(tmp_path / "model").score(files).score.argmax()]
    assert page.column("Where")[0] == str(worst) and page.find("#list img").size["width"] > 100
    assert page.texts("#insides h3")[-2:] == ["Latent space", "Training"]
    page.find("#filter").send_keys(worst.name)
    page.button("Wrong", "#list").click()
    assert pd.read_csv(page.saved()).to_dict("records") == [{"source": str(worst), "row": 0, "verdict": "normal"}]


def test_names_and_values_like_html_or_formulas_stay_text(show, tmp_path):
    frame = pd.DataFrame(pumps(200)).rename(columns={"flow": TAG}).replace({"mode": {"idle": "</td><script>$^$"}})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    train(tmp_path / "rows.csv", tmp_path / "model", epochs=2, plain=True)
    frame.loc[0, [TAG, "mode"]] = 1e6, "=1+<b>1</b>"
    frame.to_csv(tmp_path / "rows.csv", index=False)
    page = show(tmp_path / "model", tmp_path / "rows.csv")
    text = page.script("document.body.innerText")
    assert TAG in text and "</td><script>$^$" in text and "=1+<b>1</b>" in text
    assert page.script("document.scripts.length") == 3 and "the figures flatter" in text
    page.button("Right", "#list").click()
    saved = page.saved()
    assert saved.suffix == ".jsonl" and json.loads(saved.read_text())["mode"] == "=1+<b>1</b>"


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("mnist/t10k-images-idx3-ubyte.gz", {"latent": 2, "conditional": True}, "A row for each class"),
        ("cifar10/test", {"normal": ["ship", "truck"]}, "ROC curve"),
        ("tables/hypothyroid.csv", {"label_column": "Target", "normal": "negative"}, "line 33"),
    ],
)
def test_public_data_gets_a_whole_offline_page(show, tmp_path, name, settings, words):
    train(shared(name), tmp_path / "model", epochs=2, **settings)
    assert words in show(tmp_path / "model", shared(name)).script("document.body.innerText")
