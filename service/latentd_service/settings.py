"""The server's options, and its fixed limits. docs/serving.md explains both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MOST_CALL_ROWS = 100_000
MOST_CALL_VALUES = 2**24  # rows times the values in each, as the model sees them
MOST_ANSWER_VALUES = 2**23  # 64 MiB as doubles
MOST_PENDING_BYTES = 2**29  # for each model
MOST_STREAMS = 2048
SHUTDOWN_GRACE = 25.0  # within the 30 s that Kubernetes allows by default


@dataclass(frozen=True)
class ServerOptions:
    models: Sequence[str]
    host: str = "127.0.0.1"
    grpc_port: int = 9000
    http_port: int = 8080
    admin_port: int | None = None
    device: str = "auto"
    threads: int | None = None
    token_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client_ca: Path | None = None
    allow_unauthenticated: bool = False
    max_queued_rows: int | None = None  # None for about two seconds of work
    reload_interval: float = 1.0  # 0 turns reloading off
    drain_delay: float = 0.0
