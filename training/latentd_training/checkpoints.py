"""A run's state, kept in a hidden file beside its model folder so that it can resume."""

from __future__ import annotations

import io
import logging
import os
import pickle
import time
from collections.abc import Callable
from typing import Any

import torch

from latentd.errors import InvalidInput
from latentd_files.locations import locate

log = logging.getLogger("latentd")

_INTERVAL = 3.0


class Checkpoints:
    def __init__(self, out: str | os.PathLike[str], fingerprint: Callable[[], str]) -> None:
        """The fingerprint stands for the run's settings and data."""
        folder = locate(out).resolved()
        self._file = folder.parent / f".{folder.name}.checkpoint"
        self._fingerprint = fingerprint
        self._due = time.monotonic() + _INTERVAL

    def save_if_due(self, state: Callable[[], dict[str, Any]]) -> None:
        started = time.monotonic()
        if started >= self._due:
            with self._file.replacing() as file:
                torch.save({"fingerprint": self._fingerprint(), "state": state()}, file)
            self._due = started + max(_INTERVAL, 50 * (time.monotonic() - started))

    def load(self) -> dict[str, Any] | None:
        if not self._file.is_file():
            log.info("there is no checkpoint to resume from, so training starts at the beginning")
            return None
        try:
            saved = torch.load(io.BytesIO(self._file.read_bytes()), map_location="cpu", weights_only=True)
        except (RuntimeError, pickle.UnpicklingError, EOFError, ValueError):
            raise InvalidInput("the checkpoint is damaged; run without --resume", source=str(self._file)) from None
        if saved["fingerprint"] != self._fingerprint():
            raise InvalidInput("the interrupted run had other data or settings; give the same, or run without --resume")
        state: dict[str, Any] = saved["state"]
        return state

    def remove(self) -> None:
        self._file.remove()
