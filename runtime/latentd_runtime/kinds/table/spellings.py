"""How a column's usual values look when they are written with fewer digits."""

from __future__ import annotations

import math

import numpy as np

from latentd.rows import Array

_MOST_VALUES = 2000
_MOST_SPELLINGS = 12
_LEAST_SHARE = 0.005
_NOTICEABLE = 0.25  # of the column's spread
# A whole number further off than this is more likely a sensor that is stuck, or at the end of its scale.
_WHOLE_NUMBER_ERROR = 0.05
_FIRST_EXPONENT = 1e5  # smaller numbers are not shortened to the likes of 1.23E+05


def short_spellings(values: Array, spread: float) -> dict[float, float]:
    """From each rounded number that would look strange, to the usual value that it stands for. Zero stands for none."""
    values = values[:: max(1, len(values) // _MOST_VALUES)]
    values = np.sort(values[np.isfinite(values) & (values != 0)])
    if not len(values) or not 1e-12 < (size := abs(values[len(values) // 2])) < 1e15:
        return {}
    coarsest = -math.floor(math.log10(size))
    coarsest = max(0, coarsest) if size < _FIRST_EXPONENT else coarsest + 2
    finest = min(coarsest + 12, math.floor(-math.log10(2 * _NOTICEABLE * spread)))
    found: dict[float, tuple[int, float]] = {}
    for decimals in range(coarsest, finest + 1):
        scaled = values * 10.0**decimals
        # Programs differ in where they send a half.
        for steps in (np.floor(scaled + 0.5 + 1e-9), np.ceil(scaled - 0.5 - 1e-9)):
            _, starts, counts = np.unique(steps, return_index=True, return_counts=True)
            common = counts >= _LEAST_SHARE * len(values)
            for start, count in zip(starts[common].tolist(), counts[common].tolist(), strict=True):
                short = float(f"{steps[start]:.0f}e{-decimals}")
                low, usual, high = (float(values[start + int(count * share)]) for share in (0.1, 0.5, 0.9))
                plausible = short != 0 and (decimals > 0 or abs(short - usual) <= _WHOLE_NUMBER_ERROR * abs(usual))
                if plausible and not low <= short <= high and abs(short - usual) > _NOTICEABLE * spread:
                    found[short] = count, usual
    commonest = sorted(found, key=lambda short: -found[short][0])[:_MOST_SPELLINGS]
    return {form: found[short][1] for short in commonest for form in (short, float(np.float32(short)))}
