import os
import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, os, signal, sys, latentd

def in_a_child(*calls):
    if not (child := os.fork()):
        signal.alarm(20)
        for call in calls:
            try:
                print(call().seed)
            except latentd.Unsupported as error:
                print("spawn" in str(error))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def new():
    return latentd.Client(sys.argv[1], "array").sample(1, seed=7)

client, awaited = (kind(sys.argv[1], "array") for kind in (latentd.Client, latentd.AsyncClient))
calls = lambda: client.sample(1, seed=7), lambda: asyncio.run(awaited.sample(1, seed=7)), new
in_a_child(*calls)
client.sample(1)
in_a_child(*calls, lambda: client.close() or new())
client.sample(1)
client.close()
for _ in range(5):
    new()
    in_a_child(new)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_after_a_fork_a_client_works_or_says_why_not(server):
    done = subprocess.run([sys.executable, "-c", SCRIPT, server.address], capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["7"] * 3 + ["True"] * 4 + ["7"] * 5
