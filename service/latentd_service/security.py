"""Who may call: bearer tokens and TLS."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import logging
import socket
from dataclasses import dataclass
from pathlib import Path

from latentd.errors import InvalidInput, Unauthenticated
from latentd_service.settings import ServerOptions

log = logging.getLogger("latentd")


def check_exposure(settings: ServerOptions) -> None:
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise InvalidInput("--tls-cert and --tls-key go together")
    if settings.client_ca and not settings.tls_cert:
        raise InvalidInput("--client-ca needs --tls-cert and --tls-key")
    try:
        addresses = {str(entry[4][0]) for entry in socket.getaddrinfo(settings.host, None)}
    except (socket.gaierror, UnicodeError):
        raise InvalidInput(f"--host {settings.host!r} is not an address of this machine") from None
    if all(ipaddress.ip_address(address).is_loopback for address in addresses):
        return
    if not (settings.token_file or settings.client_ca or settings.allow_unauthenticated):
        raise InvalidInput(
            f"anyone who can reach {settings.host} could use the models. "
            "Give --token-file or --client-ca, or accept that with --allow-unauthenticated"
        )
    if settings.token_file and not settings.tls_cert:
        log.warning("tokens travel in plain text: add --tls-cert and --tls-key, unless the network encrypts")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"it can't be read: {error.strerror}", source=str(path)) from None


@dataclass(frozen=True)
class Tokens:
    digests: tuple[bytes, ...]  # all of one length, so comparing them tells nothing of a token's

    def check(self, authorization: bytes) -> None:
        scheme, _, token = authorization.partition(b" ")
        digest = hashlib.sha256(token.strip()).digest()
        matches = sum([hmac.compare_digest(digest, known) for known in self.digests])
        if not matches or scheme.lower() != b"bearer":
            raise Unauthenticated("a valid bearer token is needed")


def read_tokens(settings: ServerOptions) -> Tokens | None:
    """One token a line; several allow a rotation without a gap."""
    if not settings.token_file:
        return None
    lines = [line.strip() for line in _read(settings.token_file).removeprefix(b"\xef\xbb\xbf").splitlines()]
    tokens = [line for line in lines if line and not line.startswith(b"#")]
    if not tokens or not all(token.isascii() and token.decode().isprintable() for token in tokens):
        raise InvalidInput("expected one token of ASCII text on each line", source=str(settings.token_file))
    return Tokens(tuple(hashlib.sha256(token).digest() for token in tokens))


@dataclass(frozen=True)
class Tls:
    """The contents of the PEM files."""

    cert: bytes
    key: bytes
    client_ca: bytes | None


def read_tls(settings: ServerOptions) -> Tls | None:
    if not (settings.tls_cert and settings.tls_key):
        return None
    client_ca = _read(settings.client_ca) if settings.client_ca else None
    return Tls(_read(settings.tls_cert), _read(settings.tls_key), client_ca)
