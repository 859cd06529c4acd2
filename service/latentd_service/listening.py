"""Ports, served by h2corn.

h2corn can't reload a certificate or age a connection, but it can run twice on one socket. So a port is served in
generations: the next one starts to accept, and then the last one asks its clients to move and finishes their calls.
"""

from __future__ import annotations

import asyncio
import errno
import logging
import os
import select
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import h2corn

# What h2corn's own workers use. Its public entry prints a banner each time, and reads the TLS files for itself.
from h2corn._lib import prepare_tls
from h2corn._server import TlsMaterial

from latentd.errors import InvalidInput
from latentd_service.security import Tls
from latentd_service.settings import MOST_STREAMS
from latentd_service.transports.exchange import Receive, Scope, Send

log = logging.getLogger("latentd")

Application = Callable[[Scope, Receive, Send], Awaitable[None]]
Protocol = Literal["grpc", "http", "admin"]

_BACKLOG = 4096
_LINGER_SECONDS = 1.0
_CONFIG = h2corn.Config(
    lifespan="off",
    access_log=False,
    log_format="json",
    runtime_threads=1,
    max_concurrent_streams=MOST_STREAMS,
    # Smaller than the connection's, so that a stream that is not being read blocks no other.
    h2_initial_stream_window_size=2 * 2**20,
    limit_request_head_size=2**16,
    h2_max_header_list_size=2**16,
    h2_max_header_block_size=2**16,
    max_request_body_size=0,  # the application refuses, and counts
    timeout_keep_alive=3630,  # longer than load balancers keep their connections
    timeout_graceful_shutdown=1e8,  # an open stream outlives its connection's age; `close` has its own limit
)


def check_tls(tls: Tls | None) -> None:
    _prepared(_CONFIG, tls)


def _prepared(config: h2corn.Config, tls: Tls | None) -> tuple[h2corn.Config, Any]:
    if tls is None:
        return config, prepare_tls(config, None)
    unread = Path(os.devnull)
    config = replace(config, certfile=unread, keyfile=unread)
    if tls.client_ca is not None:
        config = replace(config, ca_certs=unread, cert_reqs="required")
    try:
        return config, prepare_tls(config, TlsMaterial(tls.cert, tls.key, tls.client_ca))
    except (ValueError, OSError) as error:
        raise InvalidInput(
            "the TLS files must be PEM: an X.509 version 3 certificate, and a key that matches it and has no "
            f"password: {error}"
        ) from None


def bind(protocol: Protocol, host: str, port: int, shared: bool = False) -> list[socket.socket]:
    """A listening socket for each address of the host. `shared` joins those of our other workers."""
    sockets: list[socket.socket] = []
    failure = None
    for family, address in dict.fromkeys((entry[0], entry[4]) for entry in socket.getaddrinfo(host, None)):
        everywhere = address[0] == "::"
        try:
            place: Any = (address[0], port, *address[2:])
            options: Any = {"backlog": _BACKLOG, "reuse_port": shared, "dualstack_ipv6": everywhere}
            sockets.append(socket.create_server(place, family=family, **options))
            port = sockets[0].getsockname()[1]
        except OSError as error:
            failure = error
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):  # as ::1 is, with IPv6 off
                break
    else:
        if sockets:
            return sockets
    name = "gRPC" if protocol == "grpc" else "HTTP"
    raise InvalidInput(f"{name} can't listen on {host}:{port}: the port is in use, or not allowed") from failure


class _Generation:
    def __init__(self, application: Application, anchoring: bool) -> None:
        self._application = application
        self._anchored: set[object] = set()
        self.released = asyncio.Event()
        self.entry = self._entry if anchoring else application

    def _entry(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["client"] in self._anchored:
            return self._application(scope, receive, send)
        return self._anchor(scope, receive, send)

    async def _anchor(self, scope: Scope, receive: Receive, send: Send) -> None:
        """h2corn closes an idle connection as it says GOAWAY, and so fails a call that is just being sent. One task
        that stays on after its answer keeps the connection until the client has heard."""
        client = scope["client"]
        self._anchored.add(client)
        try:
            await self._application(scope, receive, send)
            await self.released.wait()
        finally:
            self._anchored.discard(client)


class Port:
    def __init__(self, protocol: Protocol, sockets: list[socket.socket], application: Application) -> None:
        self.protocol = protocol
        self.sockets = sockets
        self.number: int = sockets[0].getsockname()[1]
        self._application = application
        self._tls: Tls | None = None
        self._current: tuple[h2corn.Server, _Generation] | None = None
        self._running: set[asyncio.Task[None]] = set()
        self._renewing = asyncio.Lock()
        self._closed = False

    async def open(self, tls: Tls | None) -> None:
        self._tls = tls
        await self.renew()

    async def renew(self) -> None:
        """Have clients connect again. No TLS session of the last generation can be resumed."""
        async with self._renewing:
            if self._closed:
                return
            is_grpc = self.protocol == "grpc"
            config = replace(_CONFIG, grpc=is_grpc, http1=not is_grpc, limit_connections=_most_connections())
            config, acceptor = _prepared(config, self._tls)
            generation = _Generation(self._application, anchoring=is_grpc)
            server = h2corn.Server(generation.entry, config)  # type: ignore[arg-type]
            copies = [listener.dup().detach() for listener in self.sockets]
            task = asyncio.create_task(self._run(server, server._serve_worker_fds(copies, prepared_tls=acceptor)))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            await server.wait_started()
            self._retire()
            self._current = server, generation

    def share(self) -> None:
        """Let other workers listen here too. Only now, so that a port that was taken at the start is an error."""
        for listener in self.sockets:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)

    async def close(self, grace: float) -> bool:
        """Stop accepting, and wait so long for the calls under way. True if they have all ended."""
        async with self._renewing:
            self._closed = True
            self._retire()
        for listener in self.sockets:
            listener.close()
        if self._running:
            await asyncio.wait(self._running, timeout=grace)
        return all(task.done() for task in self._running)

    def _retire(self) -> None:
        if self._current:
            (server, generation), self._current = self._current, None
            server.shutdown()
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, generation.released.set)

    async def _run(self, server: h2corn.Server, serving: Awaitable[None]) -> None:
        try:
            await serving
        except Exception as error:  # h2corn gives up when an accept fails, as it does without free descriptors
            log.error("port %d dropped its connections: %s", self.number, error)
            await asyncio.sleep(0.1)
            if self._current and self._current[0] is server:
                await self.renew()


def _most_connections() -> int:
    """For one port. Further ones wait to be accepted, and leave descriptors for the other ports and the models."""
    return os.sysconf("SC_OPEN_MAX") // 3 if hasattr(os, "sysconf") else 0


def clients_that_hung_up() -> set[object]:
    """Their addresses, on Linux. h2corn doesn't look at an HTTP/1 connection while its request is being answered."""
    found: set[object] = set()
    if sys.platform == "linux":
        watch = select.poll()
        for entry in Path("/proc/self/fd").iterdir():
            watch.register(int(entry.name), select.POLLRDHUP)
        for descriptor, events in watch.poll(0):
            if events & select.POLLRDHUP:
                with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET6, socket.SOCK_STREAM) as copy:
                    found.add(copy.getpeername()[:2])
    return found


def defer_network_thread() -> None:
    """Have h2corn's thread wait for a free core when it wakes, on Linux.

    Each answer wakes it. Where it shares a core with the event loop, it would push that aside twice for each call, and
    write the answers of a batch one by one, which costs two fifths of the rate.
    """
    if sys.platform == "linux":
        for thread in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # a sandbox may not allow it
                if (thread / "comm").read_text().startswith("tokio"):
                    os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))
