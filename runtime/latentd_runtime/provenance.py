"""`provenance.json`: when a model was made, and of what. It is no part of the version, which only content decides."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec import Struct

import latentd
from latentd_files.locations import locate
from latentd_runtime.folder import PROVENANCE, ModelFiles

log = logging.getLogger("latentd")

_MOST_NAMES = 20
_MOST_STEPS = 100


class Step(Struct, kw_only=True, omit_defaults=True):
    action: Literal["trained", "calibrated", "quantised"]
    time: datetime
    version: str  # that came of it
    latentd: str
    data: list[str] = []  # as they were named; none for rows in memory
    feedback: list[str] = []
    parent: str = ""  # the model that it started from
    parent_version: str = ""


class _Record(Struct):
    steps: list[Step]


def read_provenance(path: str | os.PathLike[str], version: str) -> list[Step]:
    """What led to this version, oldest first. Empty if the folder doesn't say."""
    file = locate(path) / PROVENANCE
    try:
        steps = msgspec.json.decode(file.read_bytes(), type=_Record).steps if file.is_file() else []
    except (msgspec.DecodeError, RecursionError) as error:
        log.warning("%s can't be read: %s", file, error)
        return []
    return steps if steps and steps[-1].version == version else []


def record_of(steps: list[Step]) -> bytes | None:
    return msgspec.json.format(msgspec.json.encode(_Record(steps[-_MOST_STEPS:]))) + b"\n" if steps else None


def step_to(
    made: ModelFiles,
    action: Literal["trained", "calibrated", "quantised"],
    data: Iterable[str],
    parent: ModelFiles | None,
    feedback: Iterable[str] = (),
) -> Step:
    return Step(
        action=action,
        time=datetime.now(UTC).replace(microsecond=0),
        version=made.version,
        latentd=latentd.__version__,
        data=_some(list(data)),
        feedback=_some(list(feedback)),
        parent=parent.name if parent else "",
        parent_version=parent.version if parent else "",
    )


def _some(names: list[str]) -> list[str]:
    shown = [name.encode(errors="replace").decode() for name in names[:_MOST_NAMES]]
    return shown + [f"and {len(names) - _MOST_NAMES:,} more"] * (len(names) > _MOST_NAMES)
