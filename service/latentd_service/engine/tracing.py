"""OpenTelemetry spans, switched on by that project's own environment variables."""

from __future__ import annotations

import os
import time

from latentd.errors import needs_extra
from latentd_runtime.model import Model


class Tracer:
    def __init__(self) -> None:
        with needs_extra("cpu,otel"):
            from opentelemetry import trace
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "latentd")})
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("latentd")
        self._propagator = TraceContextTextMapPropagator()
        self._server, self._failed = trace.SpanKind.SERVER, trace.StatusCode.ERROR

    def record(
        self, method: str, parent: str | None, model: Model | None, code: str, seconds: float, calls: int
    ) -> None:
        """A span for a call that has just ended."""
        ended = time.time_ns()
        attributes: dict[str, str | int] = {"latentd.code": code, "latentd.merged_calls": calls}
        if model:
            attributes |= {"latentd.model": model.name, "latentd.model_version": model.version}
        context = self._propagator.extract({"traceparent": parent}) if parent else None
        started = ended - int(seconds * 1e9)
        span = self._tracer.start_span(f"latentd.{method}", context, self._server, attributes, start_time=started)
        if code != "OK":
            span.set_status(self._failed)
        span.end(ended)

    def close(self) -> None:
        self._provider.shutdown()


def configured_tracer() -> Tracer | None:
    wanted = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    return Tracer() if wanted else None
