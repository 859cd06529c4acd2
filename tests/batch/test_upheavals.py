"""Jobs whose inputs or clusters change under them."""

import subprocess
import sys

import pandas as pd
import pytest

from support import pumps

# The command, which does something to its input once it has scored some of it.
MEDDLING = """
import sys
from latentd_batch.task import Worker
from latentd_cli.main import main

def process(worker, block, real=Worker.process, done=[]):
    if len(block.rows) and not done:
        done.append(path := sys.argv[3])
        {change}
    return real(worker, block)

Worker.process = process
main()
"""
CHANGES = {
    "cut": "open(path, 'r+b').truncate(open(path, 'rb').read(2**20).rindex(b'\\n') + 1)",
    "rewritten longer": "text = open(path).read(); open(path, 'w').write(text.replace('idle', 'normal'))",
    "grown": "print(open(path).readlines()[-1], end='', file=open(path, 'a'), flush=True)",
}


@pytest.mark.parametrize(
    ("change", "out"), [("cut", "out/"), ("cut", "out.csv"), ("rewritten longer", "out/"), ("grown", "out/")]
)
def test_a_job_fails_if_its_input_is_rewritten_but_not_if_it_grows(models, tmp_path, change, out):
    pd.DataFrame(pumps(30_000)).to_csv(tmp_path / "log.csv", index=False)
    arguments = ["score", models / "pumps", tmp_path / "log.csv", f"--out={tmp_path}/{out}"]
    script = MEDDLING.format(change=CHANGES[change])
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    succeeded = (tmp_path / "out/_SUCCESS").exists() or (tmp_path / "out.csv").exists()
    assert (done.returncode, succeeded) == ((0, True) if change == "grown" else (2, False)), done.stderr
    assert change == "grown" or "log.csv: it changed while" in done.stderr


def test_a_ray_job_shares_its_cluster_and_outlives_an_actor(models, tmp_path, monkeypatch):
    for name, value in {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}.items():
        monkeypatch.setenv(name, value)  # the second keeps Ray on 127.0.0.1
    import ray

    (tmp_path / "in").mkdir()
    for index in range(4):
        pd.DataFrame(pumps(100, index)).to_parquet(tmp_path / f"in/{index}.parquet")
    script = f"""
import os, pathlib
from latentd_batch import ray_engine
from latentd_cli.main import main

class Mortal(ray_engine._Actor):
    def run(self, *arguments):
        if arguments[-1].number == 1 and not (mark := pathlib.Path({str(tmp_path / "died")!r})).exists():
            mark.touch()
            os._exit(1)
        return super().run(*arguments)

ray_engine._Actor = Mortal
main()
"""
    cluster = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
    try:
        other_job = ray.remote(num_cpus=1)(type("Holder", (), {})).remote()
        ray.get(other_job.__ray_ready__.remote())
        monkeypatch.setenv("RAY_ADDRESS", cluster.address_info["gcs_address"])
        arguments = ["score", models / "pumps", tmp_path / "in", f"--out={tmp_path}/out/", "--engine=ray"]
        done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120)
    finally:
        ray.shutdown()
    assert done.returncode == 0 and "lost an actor" in done.stderr, done.stderr
    assert (tmp_path / "out/_SUCCESS").exists() and len(pd.read_parquet(tmp_path / "out")) == 400
