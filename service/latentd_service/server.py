"""The server's life: load, listen, watch for changes, drain."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import logging
import platform
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

import uvloop

from latentd_service.engine.handler import Handler
from latentd_service.engine.metrics import Metrics
from latentd_service.engine.registry import Registry
from latentd_service.engine.tracing import configured_tracer
from latentd_service.security import Certificates, Tokens, check_exposure
from latentd_service.settings import ServerOptions
from latentd_service.transports.grpc_server import GrpcServer
from latentd_service.transports.http_server import HttpServer

log = logging.getLogger("latentd")

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def serve(settings: ServerOptions) -> None:
    """Runs until SIGTERM or SIGINT."""
    if platform.libc_ver()[0] == "glibc":
        # By default each large message's memory goes back to the kernel, and faults in again for the next.
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 64 * 2**20)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 16 * 2**20)
    uvloop.run(_serve(settings))


async def _serve(settings: ServerOptions) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    check_exposure(settings)
    tokens = Tokens(settings.token_file) if settings.token_file else None
    tls = (
        Certificates(settings.tls_cert, settings.tls_key, settings.client_ca)
        if settings.tls_cert and settings.tls_key
        else None
    )
    metrics = Metrics()
    handler = Handler(Registry(settings, metrics), metrics, configured_tracer())
    await handler.registry.start()

    async with AsyncExitStack() as cleanup:
        if handler.tracer:
            cleanup.callback(handler.tracer.close)
        grpc_server, http_server = GrpcServer(handler, tokens), HttpServer(handler, tokens)
        ports = {}
        if settings.admin_port is not None:
            admin_server = HttpServer(handler, None, admin_only=True)
            cleanup.push_async_callback(admin_server.stop)
            ports["admin_port"] = await admin_server.start(settings.host, settings.admin_port, None)
        cleanup.push_async_callback(lambda: asyncio.gather(grpc_server.stop(), http_server.stop()))
        ports["http_port"] = await http_server.start(settings.host, settings.http_port, tls)
        ports["grpc_port"] = await grpc_server.start(settings.host, settings.grpc_port, tls)

        if settings.reload_interval:
            reloads: list[Callable[[], Awaitable[None]]] = [
                handler.registry.refresh,
                *(partial(asyncio.to_thread, part.reload) for part in (tokens, tls) if part),
            ]
            for reload in reloads:
                cleanup.callback(asyncio.create_task(_repeat(reload, settings.reload_interval)).cancel)
        gc.freeze()  # what start-up made stays, and scanning it would only add pauses
        log.info(
            "serving gRPC on %s:%d and HTTP on port %d",
            settings.host,
            ports["grpc_port"],
            ports["http_port"],
            extra=ports,
        )

        await stopping.wait()
        handler.draining = True
        log.info("draining")
        await asyncio.sleep(settings.drain_delay)  # load balancers learn of it late, and keep sending
    log.info("stopped")


async def _repeat(reload: Callable[[], Awaitable[None]], interval: float) -> None:
    reported = ""
    while True:
        await asyncio.sleep(interval)
        try:
            await reload()
            reported = ""
        except Exception as error:  # whatever it was, the next look may go better
            if str(error) != reported:
                reported = str(error)
                log.error("a reload failed, so nothing has changed: %s", error)
