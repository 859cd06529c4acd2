"""The server's options, and its fixed limits. docs/serving.md explains both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MOST_CALL_ROWS = 100_000
MOST_CALL_VALUES = 2**24  # rows times the values in each, as the model sees them
MOST_ANSWER_VALUES = 2**23  # 64 MiB as doubles
MOST_PENDING_BYTES = 2**29  # for each model
MOST_RECEIVED_BYTES = 2**28  # of large requests and answers on their way, over all workers
MOST_PARSED_VALUES = 2**22  # in one JSON body or protobuf message; a tensor's bytes are one
MOST_PARSED_MESSAGES = 2**21
MOST_JSON_CONTAINERS = 2**18
MOST_DECODED_PIXELS = 2**25  # at once, in each worker: an 8K frame
LEAST_BYTES_A_SECOND = 2**12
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
    workers: int | None = None  # None for as many as the load needs, and the cores allow
    token_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client_ca: Path | None = None
    allow_unauthenticated: bool = False
    max_queued_rows: int | None = None  # None for about two seconds of work
    reload_interval: float = 1.0  # 0 turns reloading off
    drain_delay: float = 0.0
    read_timeout: float = 10.0
    max_connection_age: float = 300.0  # 0 for no limit
    json_logs: bool = False
