"""What one process serves. The first process tells every worker what to do, by calling these methods."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, MutableSequence
from functools import partial
from typing import NamedTuple

from prometheus_client.core import Metric

from latentd.wire import MAX_MESSAGE_BYTES
from latentd_runtime.folder import ModelFiles
from latentd_service.engine.handler import Handler
from latentd_service.engine.metrics import Metrics
from latentd_service.engine.registry import Registry
from latentd_service.engine.tracing import configured_tracer
from latentd_service.listening import Port, Protocol, bind, clients_that_hung_up, defer_network_thread
from latentd_service.security import Tls, Tokens
from latentd_service.settings import MOST_RECEIVED_BYTES, SHUTDOWN_GRACE, ServerOptions
from latentd_service.transports.application import Application

_SHEDDING_SECONDS = 0.1


class Pulse(NamedTuple):
    busy: float  # the share of the time since the last pulse that its event loop worked
    live: bool


class Worker:
    def __init__(
        self, settings: ServerOptions, edition: MutableSequence[int], metrics_page: Callable[[], Awaitable[bytes]]
    ) -> None:
        self._settings = settings
        self._tracer = configured_tracer()
        self.registry = Registry(settings, Metrics(), edition)
        self.handler = Handler(self.registry, self._tracer)
        self.application = Application(self.handler, metrics_page, settings.read_timeout)
        self.ports: dict[Protocol, Port] = {}
        self._tls: Tls | None = None
        self._clocks = time.monotonic(), time.thread_time()

    async def stage(self, edition: int, name: str, files: ModelFiles | None) -> None:
        await self.registry.stage(edition, name, files)

    async def catch_up(self) -> None:
        self.registry.catch_up()

    async def use_tokens(self, tokens: Tokens | None) -> None:
        self.application.tokens = tokens

    async def use_tls(self, tls: Tls | None) -> None:
        self._tls = tls
        for port in self.ports.values():
            if port.protocol != "admin":
                await port.open(tls)

    async def listen(self, numbers: dict[Protocol, int], shared: bool) -> None:
        for protocol, number in numbers.items():
            is_admin = protocol == "admin"
            application = partial(self.application.serve, admin_only=True) if is_admin else self.application.serve
            self.ports[protocol] = Port(protocol, bind(protocol, self._settings.host, number, shared), application)
        for port in self.ports.values():
            await port.open(None if port.protocol == "admin" else self._tls)

        defer_network_thread()

    async def age_connections(self) -> None:
        await self.ports["grpc"].renew()

    async def share_with(self, workers: int) -> None:
        """There are now so many, and clients should spread over them."""
        self.application.exchanges.room = max(MOST_RECEIVED_BYTES // workers, MAX_MESSAGE_BYTES + 2**22)
        self.application.http.shedding_until = time.monotonic() + _SHEDDING_SECONDS

    async def pulse(self, live: bool) -> Pulse:
        self.handler.live &= live
        self.application.exchanges.drop_callers(clients_that_hung_up)
        (wall, cpu), self._clocks = self._clocks, (time.monotonic(), time.thread_time())
        return Pulse((self._clocks[1] - cpu) / (self._clocks[0] - wall), self.handler.live)

    async def readings(self) -> list[Metric]:
        return self.registry.metrics.readings()

    async def drain(self) -> None:
        self.handler.draining = True

    async def stop(self) -> bool:
        """Finish what has been accepted. False if a connection would not end even when its calls were given up."""
        self.application.grpc.close_streams()
        serving = [port for port in self.ports.values() if port.protocol != "admin"]
        if not all(await asyncio.gather(*(port.close(SHUTDOWN_GRACE) for port in serving))):
            self.application.exchanges.abandon()
        ended = all(await asyncio.gather(*(port.close(1) for port in self.ports.values())))
        if self._tracer:
            self._tracer.close()
        return ended
