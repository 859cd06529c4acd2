import json
import re
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
import pytest
import yaml

from support import ROOT, Server, correlated, eventually, free_port, http, program, pumps

FILES = ROOT / "deploy/chart/files"
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


def scored(low, lowest):
    """A hundred rows a minute, of which so many have p-values up to 0.2 and up to 0.01."""
    return {
        "p_value_count{}": "0+100x60",
        'p_value_bucket{le="0.2"}': f"0+{low}x60",
        'p_value_bucket{le="0.01"}': f"0+{lowest}x60",
        "calibration_rows{}": "2000x60",
    }


def calls(code, count):
    return {'requests_total{code="OK"}': "0+1000x60", f'requests_total{{code="{code}"}}': f"0+{count}x60"}


def latencies(quick):
    return {
        'request_seconds_bucket{le="1.0"}': f"0+{quick}x60",
        **{f'request_seconds_bucket{{le="{bound}"}}': "0+1000x60" for bound in ("2.5", "+Inf")},
    }


def queue(rows):
    return {"pending_rows{}": f"{rows}x60", "pending_rows_limit{}": "100x60"}


def device(name):
    return {f'model_info{{device="{name}"}}': "1x60", "gpu_present{}": "1x60"}


@pytest.mark.parametrize(
    ("alert", "firing", "quiet"),
    [
        ("LatentdErrors", calls("INTERNAL", 20), calls("INVALID_ARGUMENT", 500)),
        ("LatentdSlow", latencies(950), latencies(995)),
        ("LatentdSaturated", calls("RESOURCE_EXHAUSTED", 100), calls("RESOURCE_EXHAUSTED", 5)),
        ("LatentdSaturated", queue(90), queue(30)),
        ("LatentdDrift", scored(30, 1), scored(23, 1)),
        ("LatentdDrift", scored(22, 5), scored(8, 0)),
        ("LatentdIncident", {"incidents_total{}": "0x45 1x15"}, {"incidents_total{}": "0x20 1x40"}),
        ("LatentdReloadFailed", {"model_load_failed{}": "1x60"}, {"model_load_failed{}": "0x60"}),
        ("LatentdGpuUnused", device("cpu"), device("cuda")),
    ],
)
def test_each_alert_fires_and_stays_quiet(tmp_path, alert, firing, quiet):
    def case(series, expected):
        inputs = [
            {"series": "latentd_" + name.replace("{", '{model="m",'), "values": values}
            for name, values in series.items()
        ]
        query = {
            "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})',
            "eval_time": "50m",
            "exp_samples": expected,
        }
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [query]}

    cases = [case(firing, [{"labels": "{}", "value": 1}]), case(quiet, [])]
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(FILES / "alerts.yaml")], "tests": cases}))
    done = subprocess.run(
        [program("promtool"), "test", "rules", tmp_path / "test.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_two_releases_in_a_namespace_keep_their_alerts_apart_and_carry_the_operators_label(tmp_path):
    values = "model.uri=/model,monitoring.alerts=true,monitoring.serviceMonitor=true"
    series = []
    for release, low in (("shifted", 30), ("steady", 10)):
        command = [program("helm"), "template", release, FILES.parent, "--namespace=plant", f"--set={values}"]
        rendered = list(yaml.safe_load_all(subprocess.run(command, capture_output=True, check=True).stdout))
        monitor, rules = (next(r for r in rendered if r["kind"] == k) for k in ("ServiceMonitor", "PrometheusRule"))
        assert {found["metadata"]["labels"]["release"] for found in (monitor, rules)} == {"kube-prometheus-stack"}
        (tmp_path / f"{release}.yaml").write_text(yaml.safe_dump(rules["spec"]))
        # The operator names a job after the Service that has the monitor's port.
        services = (resource for resource in rendered if resource["kind"] == "Service")
        (job,) = (s["metadata"]["name"] for s in services if any(p["name"] == "metrics" for p in s["spec"]["ports"]))
        labels = f'{{namespace="plant",job="{job}",model="model",'
        series += [{"series": "latentd_" + k.replace("{", labels), "values": v} for k, v in scored(low, 1).items()]
    alert = {
        "exp_labels": {
            "namespace": "plant",
            "job": "shifted-latentd-headless",
            "model": "model",
            "severity": "warning",
        },
        "exp_annotations": {"summary": "The rows sent to model no longer look like those it was calibrated on."},
    }
    check = {"alertname": "LatentdDrift", "eval_time": "50m", "exp_alerts": [alert]}
    case = {"interval": "1m", "input_series": series, "alert_rule_test": [check]}
    (tmp_path / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": ["shifted.yaml", "steady.yaml"], "tests": [case]})
    )
    done = subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yaml"], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_an_entry_in_the_docs():
    assert all(name in (ROOT / "docs/monitoring.md").read_text() for name in ALERTS)


@contextmanager
def prometheus(server, folder):
    """Scrapes the server, evaluates the rules, and gives a function that runs a query."""
    target = {"targets": [server.url[7:]], "labels": {"namespace": "test"}}
    timing = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
    configuration = {
        "global": timing,
        "rule_files": [str(FILES / "alerts.yaml")],
        "scrape_configs": [{"job_name": "latentd", "static_configs": [target]}],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(configuration))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        status, body = http(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        assert status != 400, body
        return json.loads(body)["data"]["result"] if status == 200 else []

    options = [
        f"--config.file={folder}/prometheus.yaml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen([program("prometheus"), *options], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: query("latentd_model_info"), 60)
            yield query
        finally:
            process.kill()


def test_queries_return_data_and_the_drift_rule_tells_a_shift_from_duplicates(models, tmp_path):
    names = ["steady", "duplicates", "shifted"]
    rows = {name: correlated(2000, seed) for seed, name in enumerate(names, 1)}
    rows["duplicates"][1000:] = rows["duplicates"][:1000]
    rows["shifted"][:, :3] += 0.5
    table = {**pumps(300), "mode": ["unheard of"] * 300}
    with (
        Server(*(f"{name}={models}/array" for name in names), models / "pumps") as server,
        prometheus(server, tmp_path) as query,
    ):
        for _ in range(3):
            server.client("pumps").score(table)
            time.sleep(0.3)
        for name in names:
            server.client(name).score(rows[name])
        eventually(lambda: len(query("latentd:drift_margin:30m")) == 4)
        assert {result["metric"]["model"] for result in query(ALERTS["LatentdDrift"]["expr"])} == {"shifted", "pumps"}

        panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
        for expression in (target["expr"] for panel in panels for target in panel["targets"]):
            results = query(re.sub(r"\$(namespace|job|model)", ".*", expression).replace("$__rate_interval", "1m"))
            assert any(np.isfinite(float(result["value"][1])) for result in results), expression
        for rule in ALERTS.values():  # without what makes it an alarm, each must find its series
            assert query(re.sub(r'code=~?"[^"]*"|(>|==) [\d.]+$', "", rule["expr"], flags=re.MULTILINE)), rule["alert"]
