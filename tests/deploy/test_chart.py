import ast
import base64
import json
import re
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import trustme
import yaml

import latentd
from support import LATENTD, ROOT, Server, absent, correlated, eventually, free_port, http, program, pumps

CHART = ROOT / "deploy/chart"
BATCH = {"enabled": True, "data": ["/data/in"], "out": "/data/out", "workers": 3, "args": ["--keep", "serial"]}
VARIANTS = {
    "default": {},
    "secure": {
        "model": {"uri": "pvc://models/array"},
        "tls": {"secret": "tls", "mutual": True},
        "auth": {"secret": "mine"},
    },
    "open": {"model": {"uri": "/baked", "many": True}, "auth": {"enabled": False}, "networkPolicy": {"enabled": False}},
    "gpu": {"model": {"uri": "oci://example/model:1"}, "gpu": {"enabled": True}, "autoscaling": {"kind": "cpu"}},
    "operators": {"autoscaling": {"kind": "keda"}, "monitoring": {"serviceMonitor": True, "alerts": True}},
    "jobs": {
        "dataClaim": "data",
        "batch": BATCH,
        "training": {"enabled": True, "data": ["/data/in"], "out": "/data/model"},
    },
    "nightly": {"server": {"enabled": False}, "gpu": {"enabled": True}, "batch": {**BATCH, "schedule": "0 2 * * *"}},
}


def helm(*arguments, values, check=True):
    values = {**values, "model": {"uri": "s3://bucket/model", **values.get("model", {})}}
    done = subprocess.run(
        [program("helm"), *map(str, arguments), "--values=-"], input=json.dumps(values), capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def render(values):
    return list(filter(None, yaml.safe_load_all(helm("template", "demo", CHART, values=values).stdout)))


def pod_of(resource):
    spec = resource.get("spec", {})
    spec = spec.get("jobTemplate", {}).get("spec", spec)
    return spec if resource["kind"] == "Pod" else spec.get("template", {}).get("spec")


class Cluster:
    """A kube-apiserver, with a namespace that enforces the restricted profile."""

    def __init__(self, port):
        self.url = f"https://127.0.0.1:{port}"
        self._context = ssl._create_unverified_context()

    def call(self, path, body=None):
        status, text = http(
            self.url + path, body, {"Authorization": "Bearer test", "Content-Type": "application/json"}, self._context
        )
        return status, text.decode()

    def try_pod(self, spec):
        """The profile is enforced on pods alone, and no controller is here to make them."""
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "trial"},
            "spec": {**spec, "serviceAccountName": "trial"},
        }
        return self.call("/api/v1/namespaces/strict/pods?dryRun=All&fieldValidation=Strict", pod)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, (client, peer, port) = tmp_path_factory.mktemp("cluster"), (free_port() for _ in range(3))
    trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.write_to_path(folder / "key")
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    etcd_url, peer_url = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": etcd_url,
        "advertise-client-urls": etcd_url,
        "listen-peer-urls": peer_url,
    }
    api = {
        "etcd-servers": etcd_url,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": folder,
        "token-auth-file": folder / "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": folder / "key",
        "service-account-signing-key-file": folder / "key",
        "service-cluster-ip-range": "10.96.0.0/24",
    }
    commands = [
        [program(name), *(f"--{key}={value}" for key, value in options.items())]
        for name, options in (("etcd", etcd), ("kube-apiserver", api))
    ]
    with (folder / "log").open("w") as log:
        processes = [subprocess.Popen(command, stdout=log, stderr=log) for command in commands]
    try:
        running = Cluster(port)
        eventually(lambda: running.call("/readyz")[0] == 200, 90)
        running.call(
            "/api/v1/namespaces",
            {"metadata": {"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
        )
        running.call("/api/v1/namespaces/strict/serviceaccounts", {"metadata": {"name": "trial"}})
        running.options = [
            f"--kube-apiserver={running.url}",
            "--kube-token=test",
            "--kube-insecure-skip-tls-verify",
            "--namespace=strict",
        ]
        yield running
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "operators"])
def test_the_api_server_accepts_each_variant_and_its_pods(cluster, name):
    helm("install", name, CHART, *cluster.options, values=VARIANTS[name])
    pods = list(filter(None, map(pod_of, render(VARIANTS[name]))))
    for spec in pods:
        status, text = cluster.try_pod(spec)
        assert status == 201, text
    assert cluster.try_pod({**pods[0], "hostNetwork": True})[0] == 403


def test_an_upgrade_keeps_the_generated_token(cluster):
    tokens = []
    for replicas in (1, 2):
        helm("upgrade", "--install", "kept", CHART, *cluster.options, values={"server": {"replicas": replicas}})
        tokens.append(
            json.loads(cluster.call("/api/v1/namespaces/strict/secrets/kept-latentd-token")[1])["data"]["token"]
        )
    assert tokens[0] == tokens[1] and len(base64.b64decode(tokens[0])) == 40


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"model": {"uri": ""}}, "set model.uri"),
        ({"gpu": {"enable": True}}, "enable"),
        ({"tls": {"mutual": True}}, "tls.secret"),
    ],
)
def test_wrong_values_are_refused(values, words):
    assert words in helm("template", CHART, values=values, check=False).stderr


def test_custom_resources_fit_their_projects_schemas():
    folder = Path(__file__).parent
    if not (folder / "node_modules").exists():
        absent("npm install has not been run in tests/deploy")
    custom = [
        resource
        for resource in render(VARIANTS["operators"])
        if resource["apiVersion"].startswith(("keda", "monitoring"))
    ]
    done = subprocess.run(
        [program("node"), folder / "validate_resources.js"], input=json.dumps(custom), capture_output=True, text=True
    )
    assert sorted(done.stdout.split()) == ["PrometheusRule", "ScaledObject", "ServiceMonitor"], done.stderr


def test_kserves_resources_fit_its_sdk_and_its_container_serves(cluster, models):
    sdk = ROOT / ".venv-tools/wheels/kserve/models"
    if not sdk.exists():
        absent("KServe's SDK is not installed")
    classes = {}
    for file in sdk.glob("v1*.py"):
        for kind in (node for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef)):
            maps = {
                node.targets[0].id: ast.literal_eval(node.value) for node in kind.body if isinstance(node, ast.Assign)
            }
            classes[kind.name] = {maps["attribute_map"][field]: held for field, held in maps["openapi_types"].items()}

    def check(value, kind):
        for item in value if kind.startswith("list[") else ():
            check(item, kind[5:-1])
        for field in value if kind in classes else ():
            check(value[field], classes[kind][field])
        assert kind not in ("str", "bool", "int") or type(value).__name__ == kind

    runtime, service = (
        yaml.safe_load((ROOT / f"deploy/kserve/{name}.yaml").read_text()) for name in ("runtime", "inference-service")
    )
    check(runtime["spec"], next(name for name in classes if name == "V1alpha1ServingRuntimeSpec"))
    check(service, next(name for name in classes if name == "V1beta1InferenceService"))
    assert cluster.try_pod({"containers": runtime["spec"]["containers"]})[0] == 201
    arguments = [
        word.replace("{{.Name}}=/mnt/models", f"pumps={models}/array")
        for word in runtime["spec"]["containers"][0]["args"]
    ]
    with Server(command=[*LATENTD, *arguments, "--host=127.0.0.1", "--grpc-port=0", "--http-port=0"]) as server:
        assert http(f"{server.url}/v2/models/pumps/ready")[0] == 200


def as_process(pod, root, variables):
    """A pod's command and environment, with its mounts under `root` and $(NAME) expanded as the kubelet does."""
    (container,) = pod["containers"]
    mounts = "|".join(mount["mountPath"] for mount in container.get("volumeMounts", ()))

    def local(word):
        return re.sub(
            r"\$\((\w+)\)", lambda name: variables[name[1]], re.sub(rf"(^|=)({mounts})", rf"\1{root}\2", word)
        )

    assert container["command"] == ["latentd"]
    env = {entry["name"]: local(entry["value"]) for entry in container["env"] if "value" in entry}
    return [str(Path(sys.executable).with_name("latentd")), *map(local, container["args"])], {**env, **variables}


def test_the_rendered_server_starts_passes_its_probes_and_its_helm_test(models, tmp_path):
    resources = {
        r["kind"]: r
        for r in render(
            {
                "model": {"uri": "pvc://models/array"},
                "tls": {"secret": "tls", "mutual": True},
                "server": {"drainSeconds": 1},
            }
        )
    }
    authority, token = trustme.CA(), base64.b64decode(resources["Secret"]["data"]["token"])
    leaf = authority.issue_cert("127.0.0.1")
    for name, content in {
        "auth/token": token,
        "tls/ca.crt": authority.cert_pem.bytes(),
        "tls/tls.crt": leaf.cert_chain_pems[0].bytes(),
        "tls/tls.key": leaf.private_key_pem.bytes(),
    }.items():
        (tmp_path / "secrets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "secrets" / name).write_bytes(content)
    shutil.copytree(models, tmp_path / "models")
    pod = pod_of(resources["Deployment"])
    on_loopback = {"LATENTD_HOST": "127.0.0.1", **{f"LATENTD_{name}_PORT": "0" for name in ("GRPC", "HTTP", "ADMIN")}}
    command, env = as_process(pod, tmp_path, on_loopback)
    with Server(command=command, env=env) as server:
        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            probe = pod["containers"][0][name]["httpGet"]
            assert http(f"http://127.0.0.1:{server.ports[probe['port'] + '_port']}{probe['path']}")[0] == 200
        command, env = as_process(pod_of(resources["Pod"]), tmp_path, {"LATENTD_TOKEN": token.decode()})
        subprocess.run([word.replace("demo-latentd:9000", server.address) for word in command], env=env, check=True)
        client = server.client(
            "model", token=token.decode(), ca=env["LATENTD_CA"], cert=env["LATENTD_CERT"], key=env["LATENTD_KEY"]
        )
        server.process.terminate()
        assert len(client.score(correlated(2))) == 2 and server.process.wait(10) == 0


def test_the_rendered_jobs_train_and_then_score_once_for_each_index(tmp_path):
    values = {**VARIANTS["jobs"], "model": {"uri": "/data/model"}}
    batch, training = (pod_of(resource) for resource in render(values) if resource["kind"] == "Job")
    (tmp_path / "data/in").mkdir(parents=True)
    for seed in range(4):
        pd.DataFrame(pumps(100, seed)).to_parquet(tmp_path / f"data/in/{seed}.parquet")
    runs = [
        (training, {}),
        *((batch, {"JOB_NAME": "job", "JOB_UID": "1", "JOB_COMPLETION_INDEX": str(index)}) for index in range(3)),
    ]
    for pod, variables in runs:
        subprocess.run(as_process(pod, tmp_path, variables)[0], check=True)
    scores = pd.read_parquet(tmp_path / "data/out/job-1")
    assert (tmp_path / "data/out/job-1/_SUCCESS").exists() and scores.serial.nunique() == len(scores) == 400
    assert set(scores.model_version) == {latentd.load(tmp_path / "data/model").version}
