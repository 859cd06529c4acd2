"""What the two gRPC services do alike for each call."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from latentd.errors import Error, InvalidInput
from latentd.wire.status import code_of
from latentd_service.engine.arrivals import Arrivals
from latentd_service.engine.handler import Handler
from latentd_service.security import Tokens

M = TypeVar("M", bound=Message)

# The details travel in a header, and clients refuse large ones.
_LONGEST_DETAILS = 700


def parse(kind: type[M], data: bytes) -> M:
    """Handlers parse for themselves, because gRPC would blame the server for a malformed message."""
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


def deadline_of(context: Any) -> float:
    remaining: float | None = context.time_remaining()
    return math.inf if remaining is None else time.monotonic() + remaining


def header(context: Any, name: str) -> str | None:
    return next((value for key, value in context.invocation_metadata() if key == name), None)


async def abort(context: Any, error: Error) -> None:
    await context.abort(code_of(error), str(error)[:_LONGEST_DETAILS])


class Gate:
    def __init__(self, handler: Handler, tokens: Tokens | None) -> None:
        self.handler = handler
        self._tokens = tokens

    def authenticate(self, method: str, context: Any) -> None:
        if self._tokens:
            self.counted(method, self._tokens.check, header(context, "authorization"))

    def counted(self, method: str, step: Callable[..., Any], *arguments: Any) -> Any:
        with self.handler.counting_refusals(method):
            return step(*arguments)

    def trace_of(self, context: Any) -> str | None:
        return header(context, "traceparent") if self.handler.tracer else None

    def unary(
        self, method: str, kind: type[M], answer: Callable[[M, int, Any], Awaitable[bytes]], is_probe: bool = False
    ) -> Any:
        """`answer` takes the message, its size and the call's context."""

        async def call(data: bytes, context: Any) -> bytes | None:
            self.handler.registry.arrivals.delivered()
            try:
                with refusals:
                    if self._tokens and not is_probe:
                        self._tokens.check(header(context, "authorization"))
                    message = parse(kind, data)
                return await answer(message, len(data), context)
            except Error as error:
                context.set_code(code_of(error))  # several times cheaper than abort, which matters in overload
                context.set_details(str(error)[:_LONGEST_DETAILS])
                return b""

        refusals = self.handler.counting_refusals(method)
        return grpc.unary_unary_rpc_method_handler(call)


class Router(grpc.GenericRpcHandler):
    """Finds a call's handler. gRPC asks as soon as it has accepted the call."""

    def __init__(self, services: Mapping[str, Mapping[str, Any]], arrivals: Arrivals) -> None:
        self._methods = {
            f"/{service}/{name}": method for service in services for name, method in services[service].items()
        }
        self._arrivals = arrivals

    def service(self, handler_call_details: Any) -> Any:
        method = self._methods.get(handler_call_details.method)
        if method is not None and method.unary_unary:
            self._arrivals.accepted()
        return method
