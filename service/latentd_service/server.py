"""The server's life: load, listen, watch for changes, drain."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from latentd.errors import InvalidInput
from latentd_files.pixel_budget import DECODING
from latentd_service import logs
from latentd_service.crew import CAN_SHARE_PORTS, Crew
from latentd_service.engine import memory
from latentd_service.engine.watcher import Watcher
from latentd_service.listening import Protocol, check_tls
from latentd_service.security import check_exposure, read_tls, read_tokens
from latentd_service.settings import MOST_DECODED_PIXELS, ServerOptions

log = logging.getLogger("latentd")

Chore = Callable[[], Awaitable[object]]

_PULSE_SECONDS = 0.5


def serve(settings: ServerOptions) -> None:
    """Runs until SIGTERM or SIGINT."""
    if (settings.workers or 1) > 1 and not CAN_SHARE_PORTS:
        raise InvalidInput("--workers needs Linux, which spreads a port's connections over processes")
    run(settings, _serve(settings))


def run(settings: ServerOptions, life: Coroutine[Any, Any, None]) -> None:
    """Set up a process of the server, and its event loop."""
    logs.configure(settings.json_logs)
    memory.tune()
    DECODING.most = MOST_DECODED_PIXELS
    if sys.platform == "win32":
        asyncio.run(life)
    else:
        import resource

        import uvloop

        with suppress(ValueError, OSError):  # the usual 1,024 descriptors are too few for a burst of connections
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        uvloop.run(life)


async def _serve(settings: ServerOptions) -> None:
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))

    check_exposure(settings)
    crew = Crew(settings)
    watcher = Watcher(settings.models, crew.first.registry, crew.publish)
    reloads: list[Chore] = [partial(_reload_tokens, settings, crew), partial(_reload_tls, settings, crew)]
    for reload in reloads:
        await reload()
    await watcher.start()

    numbers: dict[Protocol, int] = {"grpc": settings.grpc_port, "http": settings.http_port}
    if settings.admin_port is not None:
        numbers["admin"] = settings.admin_port
    await crew.first.listen(numbers, shared=False)
    await crew.fill()
    chores: list[tuple[Chore, float]] = [
        (watcher.refresh, settings.reload_interval),
        *((reload, settings.reload_interval) for reload in reloads),
        # Reconnecting makes clients look the name up again, and so find new replicas.
        (partial(crew.everywhere, "age_connections"), settings.max_connection_age),
        (crew.look, _PULSE_SECONDS),
    ]
    tasks = [asyncio.create_task(_repeat(chore, interval)) for chore, interval in chores if interval]
    ports = {f"{protocol}_port": port.number for protocol, port in crew.first.ports.items()}
    message = "serving gRPC on %s:%d and HTTP on port %d"
    log.info(message, settings.host, ports["grpc_port"], ports["http_port"], extra=ports)

    await stopping.wait()
    tasks[-1].cancel()  # no worker may join from here on
    await crew.everywhere("drain")
    log.info("draining")
    await asyncio.sleep(settings.drain_delay)  # load balancers learn of it late, and keep sending
    for task in tasks:
        task.cancel()
    ended = await crew.stop()
    log.info("stopped")
    if not ended:  # h2corn would wait for a client that reads nothing
        os._exit(0)


async def _reload_tokens(settings: ServerOptions, crew: Crew) -> None:
    if settings.token_file and (tokens := await asyncio.to_thread(read_tokens, settings)) != crew.tokens:
        await crew.use_tokens(tokens)


async def _reload_tls(settings: ServerOptions, crew: Crew) -> None:
    if settings.tls_cert and (tls := await asyncio.to_thread(read_tls, settings)) != crew.tls:
        check_tls(tls)
        await crew.use_tls(tls)
        log.info("loaded the TLS certificates")


async def _repeat(chore: Chore, interval: float) -> None:
    reported = ""
    while True:
        await asyncio.sleep(interval)
        try:
            await chore()
            reported = ""
        except Exception as error:  # whatever it was, the next look may go better
            if str(error) != reported:
                reported = str(error)
                log.error("a reload failed, so nothing has changed: %s", error)
