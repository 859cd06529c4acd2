"""Who may call: bearer tokens and TLS, both read again when their files change."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import logging
import socket
import ssl
from pathlib import Path
from typing import Any

import grpc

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


class Tokens:
    """One token a line; several allow a rotation without a gap."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._digests: list[bytes] = []
        self.reload()

    def reload(self) -> None:
        lines = [line.strip() for line in _read(self._path).removeprefix(b"\xef\xbb\xbf").splitlines()]
        tokens = [line for line in lines if line and not line.startswith(b"#")]
        if not tokens or not all(token.isascii() and token.decode().isprintable() for token in tokens):
            raise InvalidInput("expected one token of ASCII text on each line", source=str(self._path))
        # Digests are all of one length, so comparing them tells nothing of a token's.
        self._digests = [hashlib.sha256(token).digest() for token in tokens]

    def check(self, authorization: str | None) -> None:
        scheme, _, token = (authorization or "").partition(" ")
        digest = hashlib.sha256(token.strip().encode(errors="replace")).digest()
        matches = sum(hmac.compare_digest(digest, known) for known in self._digests)
        if not matches or scheme.lower() != "bearer":
            raise Unauthenticated("a valid bearer token is needed")


class Certificates:
    """New connections get the files' present content. A broken set is reported, and the last good one stays."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._pems = self._read_all()
        self._context = self._new_context()
        self._unannounced = False

    def reload(self) -> None:
        pems = self._read_all()
        if pems != self._pems:
            context = self._new_context()
            if pems == self._read_all():  # gRPC must get the very files that were just checked
                self._context, self._pems, self._unannounced = context, pems, True
                log.info("loaded new TLS certificates")

    def for_http(self) -> ssl.SSLContext:
        def use_latest(connection: Any, name: str | None, context: ssl.SSLContext) -> None:
            connection.context = self._context

        listening = self._new_context()
        listening.sni_callback = use_latest  # called on every handshake, with or without a name
        return listening

    def for_grpc(self) -> grpc.ServerCredentials:
        def changed() -> Any:
            unannounced, self._unannounced = self._unannounced, False
            return self._grpc_configuration() if unannounced else None

        return grpc.dynamic_ssl_server_credentials(self._grpc_configuration(), changed, bool(self._client_ca))

    def _grpc_configuration(self) -> Any:
        cert, key, *authority = self._pems
        return grpc.ssl_server_certificate_configuration([(key, cert)], *authority)

    def _read_all(self) -> list[bytes]:
        return [_read(path) for path in (self._cert, self._key, self._client_ca) if path]

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self._cert, self._key, password="")
            if self._client_ca:
                context.load_verify_locations(self._client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            raise InvalidInput(
                f"the TLS files must be PEM, with a key that has no password and matches the certificate: {error}"
            ) from None
        return context
