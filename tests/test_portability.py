"""What Windows lacks, taken away. No test runs on Windows itself."""

import subprocess
import sys

import pandas as pd

from support import pumps

WITHOUT_POSIX = """
import os, sys
import asyncio, concurrent.futures.thread, logging, random, torch, torch._dynamo  # these go by sys.platform

for name in ("fork", "register_at_fork", "sched_getaffinity", "sysconf", "memfd_create"):
    vars(os).pop(name, None)
sys.modules.update(dict.fromkeys(["uvloop", "fcntl", "resource", "pwd", "termios"]))

import latentd
from latentd_cli.main import main
from latentd_training import train

folder, address = sys.argv[1:]
train(f"{folder}/rows.csv", f"{folder}/model", epochs=1)
print(len(latentd.load(f"{folder}/model").sample(2).latent), len(latentd.Client(address, "array").sample(3).rows))
sys.argv[1:] = "score", f"{folder}/model", f"{folder}/rows.csv", f"--out={folder}/scores/"
main()
"""


def test_training_scoring_and_the_client_need_nothing_of_posix(server, tmp_path):
    pd.DataFrame(pumps(300)).drop(columns=["taken", "reading"]).to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-c", WITHOUT_POSIX, tmp_path, server.address]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "2 3" in done.stdout and (tmp_path / "scores/_SUCCESS").exists(), done.stderr
