"""`grpc.health.v1` and reflection, which need no token."""

from __future__ import annotations

import asyncio
from typing import Any

from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from latentd.errors import ModelNotFound
from latentd.wire import SERVICE as LATENT_SERVICE
from latentd_service.engine.handler import Handler
from latentd_service.transports.exchange import Exchange
from latentd_service.transports.grpc_calls import Services, Stream, Streaming, Unary
from latentd_service.transports.inference_service import SERVICE as INFERENCE_SERVICE

SERVICE = "grpc.health.v1.Health"
LIVENESS = "liveness"
_REQUEST, _RESPONSE = health_pb2.HealthCheckRequest, health_pb2.HealthCheckResponse
_WATCH_INTERVAL = 0.2


class Health:
    """The empty name, a service's name and a model's name ask about readiness."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self.services: Services = {
            SERVICE: {
                "Check": Unary("probe", _REQUEST, self._check, is_open=True),
                "Watch": Streaming("probe", self._watch, is_open=True),
            }
        }

    def _status(self, name: str) -> Any:
        if name == LIVENESS:
            return _RESPONSE.SERVING if self._handler.live else _RESPONSE.NOT_SERVING
        if name in ("", LATENT_SERVICE, INFERENCE_SERVICE) or self._handler.knows(name):
            return _RESPONSE.SERVING if self._handler.ready else _RESPONSE.NOT_SERVING
        return _RESPONSE.SERVICE_UNKNOWN

    async def _check(self, request: Any, size: int, exchange: Exchange) -> bytes:
        status = self._status(request.service)
        if status == _RESPONSE.SERVICE_UNKNOWN:
            raise ModelNotFound("no service or model has that name")
        return bytes(_RESPONSE(status=status).SerializeToString())

    async def _watch(self, stream: Stream) -> None:
        name, told = (await stream.only_message(_REQUEST)).service, None
        await stream.begin()
        while True:
            if (status := self._status(name)) != told:
                told = status
                await stream.write(_RESPONSE(status=status).SerializeToString())
            if stream.closing:
                return
            await asyncio.sleep(_WATCH_INTERVAL)


def reflection_services() -> Services:
    """Its two versions differ only in their names."""
    servicer = reflection.ReflectionServicer([LATENT_SERVICE, SERVICE, reflection.SERVICE_NAME])

    async def describe(stream: Stream) -> None:
        await stream.begin()
        async for data in stream.messages():
            request = await stream.parsed(reflection_pb2.ServerReflectionRequest, data)
            await stream.write(next(servicer.ServerReflectionInfo([request], None)).SerializeToString())

    methods = {"ServerReflectionInfo": Streaming("probe", describe, is_open=True)}
    return {f"grpc.reflection.{version}.ServerReflection": methods for version in ("v1", "v1alpha")}
