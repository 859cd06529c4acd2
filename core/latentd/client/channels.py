"""gRPC channels with the client's options and credentials."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

import grpc

from latentd.errors import InvalidInput
from latentd.wire import MAX_MESSAGE_BYTES

Pem: TypeAlias = str | os.PathLike[str] | bytes

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # Each renewed stream goes to the next of the addresses that the name resolves to.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.initial_reconnect_backoff_ms", 50),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Shared connections would hand a new client an older one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    # A server that vanishes without closing its socket is noticed within these two times.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # The dispatcher resends for itself, so gRPC need not keep copies.
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
]


def open_channel(address: str, tls: bool, ca: Pem | None, cert: Pem | None, key: Pem | None) -> grpc.Channel:
    if (cert is None) != (key is None):
        raise InvalidInput("cert and key go together")
    if not (tls or ca or cert):
        return grpc.insecure_channel(address, _OPTIONS)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*map(_read, (ca, key, cert))), _OPTIONS)


def _read(pem: Pem | None) -> bytes | None:
    if pem is None or isinstance(pem, bytes):
        return pem
    try:
        return Path(pem).read_bytes()
    except OSError as error:
        raise InvalidInput(f"a certificate or key file can't be read: {error.strerror}") from None
