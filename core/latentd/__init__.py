"""Anomaly scores, codes and samples from a variational autoencoder, in process or over gRPC."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from latentd.errors import (
    DeadlineExceeded,
    Error,
    InvalidInput,
    MissingExtra,
    ModelChanged,
    ModelNotFound,
    Overloaded,
    Unauthenticated,
    Unavailable,
    Unsupported,
    needs_extra,
)
from latentd.results import Box, Cause, Codes, Incident, ModelInfo, Samples, Scores

if TYPE_CHECKING:
    from latentd.client import AsyncClient, Client
    from latentd_runtime.model import Model

__version__ = "0.1.0"
__all__ = [
    "AsyncClient",
    "Box",
    "Cause",
    "Client",
    "Codes",
    "DeadlineExceeded",
    "Error",
    "Incident",
    "InvalidInput",
    "MissingExtra",
    "ModelChanged",
    "ModelInfo",
    "ModelNotFound",
    "Overloaded",
    "Samples",
    "Scores",
    "Unauthenticated",
    "Unavailable",
    "Unsupported",
    "load",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """gRPC is slow to import, and a model in this process does without it."""
        if name not in ("AsyncClient", "Client"):
            raise AttributeError(f"module 'latentd' has no attribute {name!r}")
        from latentd import client

        return getattr(client, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    threads: int | None = None,
    version: str | None = None,
) -> Model:
    """Open a model folder in this process.

    `device` is "auto", "cpu" or "cuda". `threads` defaults to the CPU quota. With `version`, a
    folder that holds another one raises `ModelChanged`.
    """
    with needs_extra("cpu"):
        from latentd_runtime.folder import read_folder
        from latentd_runtime.model import Model

    model = Model(read_folder(path), device=device, threads=threads)
    model.require_version(version)
    return model
