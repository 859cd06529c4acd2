"""`grpc.health.v1`. The empty name, a service's name and a model's name ask about readiness."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health_pb2

from latentd.wire import SERVICE as LATENT_SERVICE
from latentd_service.engine.handler import Handler
from latentd_service.transports.inference_service import SERVICE as INFERENCE_SERVICE

SERVICE = "grpc.health.v1.Health"
LIVENESS = "liveness"
_RESPONSE = health_pb2.HealthCheckResponse
_WATCH_INTERVAL = 0.2


class Health:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self.closed = False
        codecs = health_pb2.HealthCheckRequest.FromString, _RESPONSE.SerializeToString
        methods = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *codecs),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *codecs),
        }
        self.rpc_handler = grpc.method_handlers_generic_handler(SERVICE, methods)

    def _status(self, name: str) -> Any:
        if name == LIVENESS:
            return _RESPONSE.NOT_SERVING if self._handler.device_failed else _RESPONSE.SERVING
        if name in ("", LATENT_SERVICE, INFERENCE_SERVICE) or name in self._handler.registry.served:
            return _RESPONSE.SERVING if self._handler.ready else _RESPONSE.NOT_SERVING
        return _RESPONSE.SERVICE_UNKNOWN

    async def _check(self, request: Any, context: Any) -> Any:
        status = self._status(request.service)
        if status == _RESPONSE.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "no service or model has that name")
        return _RESPONSE(status=status)

    async def _watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        told = None
        while True:
            if (status := self._status(request.service)) != told:
                told = status
                yield _RESPONSE(status=status)
            if self.closed:
                return
            await asyncio.sleep(_WATCH_INTERVAL)
