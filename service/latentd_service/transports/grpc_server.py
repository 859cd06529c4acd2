"""The gRPC port and the services on it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import grpc
from grpc_reflection.v1alpha import reflection

from latentd.errors import InvalidInput
from latentd.wire import MAX_MESSAGE_BYTES, SERVICE
from latentd_service.engine.handler import Handler
from latentd_service.security import Certificates, Tokens
from latentd_service.settings import MOST_STREAMS, SHUTDOWN_GRACE
from latentd_service.transports import health, inference_service
from latentd_service.transports.duplex import Streams
from latentd_service.transports.grpc_calls import Gate, Router
from latentd_service.transports.latent_service import LatentService

_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server on a taken port would silently share its traffic
    ("grpc.enable_channelz", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_concurrent_streams", MOST_STREAMS),
    # Reconnecting makes clients look the name up again, and so find new replicas.
    ("grpc.max_connection_age_ms", 300_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]


@contextmanager
def _patient_threads() -> Iterator[None]:
    """Threads that start in here wait for a free core when they wake, on Linux.

    Otherwise gRPC's threads push the event loop aside, only to find that it still holds the GIL.
    """
    with ExitStack() as restore:
        with suppress(OSError):  # a sandbox may not allow it
            if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


class GrpcServer:
    def __init__(self, handler: Handler, tokens: Tokens | None) -> None:
        gate = Gate(handler, tokens)
        self._streams = Streams(gate)
        self._health = health.Health(handler)
        services = {
            SERVICE: LatentService(gate, self._streams).methods,
            inference_service.SERVICE: inference_service.InferenceService(gate, self._streams).methods,
        }
        router = Router(services, handler.registry.arrivals)
        with _patient_threads():
            self._server = grpc.aio.server(handlers=[router, self._health.rpc_handler], options=_OPTIONS)
        reflection.enable_server_reflection([SERVICE, health.SERVICE, reflection.SERVICE_NAME], self._server)

    async def start(self, host: str, port: int, tls: Certificates | None) -> int:
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        try:
            bound = (
                self._server.add_secure_port(address, tls.for_grpc())
                if tls
                else self._server.add_insecure_port(address)
            )
        except RuntimeError:
            raise InvalidInput(f"gRPC can't listen on {address}: the port is in use, or not allowed") from None
        await self._server.start()
        return bound

    async def stop(self) -> None:
        self._streams.close()
        self._health.closed = True
        await self._server.stop(SHUTDOWN_GRACE)
