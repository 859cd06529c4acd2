"""`latentd serve`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option


def _option(name: str, help: str, **more: Any) -> Any:
    return Option(f"--{name}", envvar=f"LATENTD_{name.upper().replace('-', '_')}", help=help, **more)


def _port(name: str, help: str) -> Any:
    return _option(name, help, min=0, max=65535, metavar="PORT")


def serve(
    models: Annotated[
        list[str],
        Argument(metavar="[NAME=]MODEL...", envvar="LATENTD_MODELS", help="Model folders, or folders of them."),
    ],
    host: Annotated[str, _option("host", "The address to listen on.")] = "127.0.0.1",
    grpc_port: Annotated[int, _port("grpc-port", "0 picks a free one.")] = 9000,
    http_port: Annotated[int, _port("http-port", "For inference, probes and metrics.")] = 8080,
    admin_port: Annotated[int | None, _port("admin-port", "For probes and metrics alone, in plaintext.")] = None,
    token_file: Annotated[Path | None, _option("token-file", "Bearer tokens, one a line.")] = None,
    tls_cert: Annotated[Path | None, _option("tls-cert", "The server's certificate chain, in PEM.")] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "Its private key.")] = None,
    client_ca: Annotated[
        Path | None, _option("client-ca", "Require client certificates that this authority signed.")
    ] = None,
    allow_unauthenticated: Annotated[
        bool, _option("allow-unauthenticated", "Listen beyond loopback with no check on callers.")
    ] = False,
    device: Annotated[Literal["auto", "cpu", "cuda"], _option("device", "Where the models run.")] = "auto",
    threads: Annotated[int | None, _option("threads", "For each model. [default: the CPU quota]", min=1)] = None,
    workers: Annotated[
        int | None, _option("workers", "Processes that take calls. [default: as the load needs]", min=1)
    ] = None,
    max_queued_rows: Annotated[
        int | None, _option("max-queued-rows", "For each model and worker. [default: two seconds of work]", min=1)
    ] = None,
    reload_interval: Annotated[
        float, _option("reload-interval", "Seconds between looks at the files; 0 for never.", min=0)
    ] = 1.0,
    drain_delay: Annotated[
        float, _option("drain-delay", "Seconds to keep serving after SIGTERM, while not ready.", min=0)
    ] = 0.0,
    read_timeout: Annotated[
        float, _option("read-timeout", "Seconds that a sender may pause within a request.", min=0.1)
    ] = 10.0,
    max_connection_age: Annotated[
        float, _option("max-connection-age", "Seconds until gRPC clients are asked to reconnect; 0 for never.", min=0)
    ] = 300.0,
    log_format: Annotated[
        Literal["auto", "json", "text"], _option("log-format", "auto is text in a terminal, and otherwise JSON.")
    ] = "auto",
) -> None:
    """Serve models over gRPC and HTTP."""
    options = {name: value for name, value in locals().items() if name != "log_format"}
    from latentd_service.server import serve
    from latentd_service.settings import ServerOptions

    json_logs = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    serve(ServerOptions(**options, json_logs=json_logs))
