"""A worker beside the first process, which starts it and tells it what to do."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import sys
from functools import partial

from latentd_service.crew import edition_in
from latentd_service.link import Link
from latentd_service.server import run
from latentd_service.settings import ServerOptions
from latentd_service.worker import Worker


async def _work(settings: ServerOptions, link_end: int, edition_file: int) -> None:
    link = await Link.over(socket.socket(fileno=link_end))
    await link.serve(Worker(settings, edition_in(edition_file), partial(link.call, "metrics_page")))
    os._exit(0)  # the first process has had it stop, or has been killed


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # which a service manager may send to every process
    given = pickle.load(sys.stdin.buffer)
    run(given, _work(given, *map(int, sys.argv[1:])))
