"""The model that a job uses: a folder, or one on a server."""

from __future__ import annotations

import logging
import os
import re
from urllib.parse import unquote

import latentd
from latentd.errors import InvalidInput
from latentd.operations import Blocking

log = logging.getLogger("latentd")

# Long enough to sit out a busy server. It also makes the client back off for that long, and not give up.
_CALL_TIMEOUT = 900.0


def is_remote(spec: str) -> bool:
    return spec.startswith(("grpc://", "grpcs://"))


def open_model(spec: str, device: str = "auto", threads: int | None = None, version: str | None = None) -> Blocking:
    """Whatever it is, it stays one version."""
    if not is_remote(spec):
        model = latentd.load(spec, device=device, threads=threads, version=version)
        log.info("running %s on %s", model.name, model.graphs.choice)
        return model
    parts = re.fullmatch(r"(grpcs?)://([^/]+:\d+)/?([^/]*)/?", spec)
    if parts is None:
        raise InvalidInput(f"expected grpc://HOST:PORT/NAME, got {spec!r}")
    tls = parts[1] == "grpcs"
    ca, cert, key = (os.environ.get(f"LATENTD_{name}") or None if tls else None for name in ("CA", "CERT", "KEY"))

    def client(version: str | None) -> latentd.Client:
        token, name = _first_token(os.environ.get("LATENTD_TOKEN", "")), unquote(parts[3])
        return latentd.Client(
            parts[2], name, version=version, timeout=_CALL_TIMEOUT, token=token, tls=tls, ca=ca, cert=cert, key=key
        )

    with client(version) as asking:
        return client(asking.info().model_version)


def _first_token(text: str) -> str:
    """The variable may hold a server's whole token file."""
    return next((line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")), "")
