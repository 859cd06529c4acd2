"""How large the two networks are, and how long they train. Both shrink with the table and with --epochs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from latentd_runtime.kinds.table.guessing.guesser import MOST_STEPS

_MOST_RAMPS, _MOST_COMPONENTS = 256, 128  # of all numbers together


class Plan(NamedTuple):
    width: int
    ramps: int
    components: int  # of a number's mixture
    batch_size: int
    steps: int
    learning_rate: float
    weight_decay: float


def plan_for(rows: int, columns: int, numbers: int, epochs: int | None, effort: float, in_order: bool) -> Plan:
    batch_size = min(rows, 128 if rows < 1000 or columns > 500 else 256)
    steps = max(min(rows, 7800 if in_order else 14_000) / 6, min(rows / 2, 700))
    # Few columns have little to learn of each other, and many make each step costly.
    steps *= np.clip(columns / 10, 0.4, 1) * min(1, 30 / columns) * effort
    steps = min(max(steps, 100 if in_order else 150), (epochs or 100) * math.ceil(rows / batch_size))
    components = 1 if columns > 500 else 2 if columns > MOST_STEPS else 3 if rows < 5000 else 5
    if in_order:  # a median needs few, but a draw must follow every cluster, as of towns on a map
        components = max(components, min(rows // 800, 12, _MOST_COMPONENTS // max(1, numbers)), 5 * (rows >= 1000))
    return Plan(
        width=64 if rows < 1000 or columns > 500 else 96 if rows < (5000 if in_order else 20_000) else 128,
        ramps=min(max(1, int((rows / 1000) ** 1.5)), 32 if in_order else 24, _MOST_RAMPS // max(1, numbers)),
        components=components,
        batch_size=batch_size,
        steps=int(steps),
        learning_rate=0.015 if in_order else 0.025,
        weight_decay=float(np.clip((2500 if in_order else 600) / rows, 0.05, 0.5)),
    )
