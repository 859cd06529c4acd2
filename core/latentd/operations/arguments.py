"""Checks of the arguments that several methods take."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from latentd.errors import InvalidInput
from latentd.values import text_of

LARGEST_INDEX, LARGEST_SEED = 2**63 - 1, 2**64 - 1
LABEL = {"label": str | int | float | bool}


def labels_for(label: Any, count: int) -> tuple[str, ...]:
    if label is None:
        return ()
    if isinstance(label, str | bytes) or not isinstance(label, Iterable) or getattr(label, "ndim", 1) == 0:
        return (text_of(label),)
    labels = tuple(map(text_of, label))
    if len(labels) not in (1, count):
        raise InvalidInput(f"expected one label, or one for each of the {count} rows, got {len(labels)}")
    return labels


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InvalidInput(f"{name} must be a whole number from {least} to {most}, not {value!r:.40}")
    return int(value)


def choice(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise InvalidInput(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r:.40}")
    return value
