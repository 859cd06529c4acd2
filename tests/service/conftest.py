import sys
from pathlib import Path

import pytest

from support import Server


@pytest.fixture(scope="session", params=["h2corn", "Hypercorn"])
def any_server(request, models, heavy):
    """The application on the server that ships, and on another one."""
    arguments = [str(models), str(heavy[0])]
    other = [sys.executable, str(Path(__file__).with_name("on_hypercorn.py")), *arguments]
    command = other if request.param == "Hypercorn" else None
    with Server(*arguments, "--threads=1", "--read-timeout=1", command=command) as running:
        yield running
