"""The training rows in the order of time, and what that order shows: the step, the gaps and the window."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from latentd.rows import Array
from latentd_runtime.kinds.series.order import Groups, by_group
from latentd_runtime.kinds.series.times import NEVER, Times

MOST_READINGS = 200
_WINDOWS = (32, 64, 128, 256, 512)
_USUAL_WINDOW = 128
_STATE_BYTES = 43_000  # of the 64 KB, for what grows with the readings
_JUDGED_ROWS = 20_000
_LAGS = 3


@dataclass
class Timeline:
    rows: Array  # those that have a time, group after group, oldest first
    codes: Array  # their groups
    steps: Array  # the ticks since the row before; -1 for a group's first
    disorder: float  # the share of steps that went the wrong way as the rows came

    @staticmethod
    def of(times: Times, groups: Groups) -> Timeline:
        rows, _ = by_group(np.flatnonzero(times.ticks != NEVER), groups.codes, times.ticks)
        codes = groups.codes[rows]
        follows = np.diff(codes, prepend=-1) == 0
        backwards = np.count_nonzero(follows[1:] & (np.diff(times.ticks[rows]) < 0))
        rows = rows[np.lexsort((times.ticks[rows], codes))]
        steps = np.where(follows, np.diff(times.ticks[rows], prepend=0), -1)
        return Timeline(rows, codes, steps, int(backwards) / max(1, int(follows.sum())))

    @property
    def step(self) -> int:
        """0 if time never moves."""
        moving = self.steps[self.steps > 0]
        return int(np.sort(moving)[len(moving) // 2]) if len(moving) else 0

    @property
    def gap(self) -> int:
        """Steps that are common belong to what the model learns. Only rarer ones are gaps."""
        common = float(np.quantile(self.steps[self.steps > 0], 0.98))
        return int(1.5 * self.step if common < 1.25 * self.step else 3 * common)

    @property
    def known(self) -> Array:
        """For each row, the rows since the last gap, itself included."""
        rows = np.arange(len(self.rows))
        counts: Array = rows - np.maximum.accumulate(rows * ((self.steps < 0) | (self.steps > self.gap))) + 1
        return counts

    def repeats(self) -> float:
        return int((self.steps == 0).sum()) / max(1, int((self.steps >= 0).sum()))

    def dependence(self, tensor: Array) -> Array:
        """For each column that varies: whether its rows resemble those just before them, beyond chance."""
        ranks, codes = rankdata(np.nan_to_num(tensor[self.rows[:_JUDGED_ROWS]]), axis=0), self.codes[:_JUDGED_ROWS]
        firsts = np.flatnonzero(np.diff(codes, prepend=-1))
        sizes = np.diff(firsts, append=len(codes))
        ranks -= np.repeat(np.add.reduceat(ranks, firsts) / sizes[:, None], sizes, axis=0)
        power = np.square(ranks).sum(0)
        # Taking out a short group's own mean makes its rows seem to differ.
        bias = len(firsts) / len(codes)
        correlations = [
            np.einsum("ij,ij,i->j", ranks[lag:], ranks[:-lag], codes[lag:] == codes[:-lag]) / np.maximum(power, 1)
            + bias
            for lag in range(1, _LAGS + 1)
        ]
        depends: Array = np.abs(correlations).max(0) > max(0.1, 4.5 / np.sqrt(len(codes)))
        return np.where(power > 0, depends, np.nan)

    def window(self, levels: Array, has_season: bool) -> int:
        """Long enough for most of a cycle that no season explains, if the data and a state's size allow."""
        wanted, known = max(_USUAL_WINDOW, 0 if has_season else _period(levels[:_JUDGED_ROWS]) / 1.5), self.known
        affordable = [
            window
            for window in _WINDOWS
            if window < 2 * wanted
            and np.count_nonzero(known >= window) >= max(len(known) / 2, 3 * window)
            and levels.shape[1] * (4 * window + 84) <= _STATE_BYTES
        ]
        return max(affordable, default=_WINDOWS[0])


def _period(levels: Array) -> int:
    """The lag of the first strong peak of the mean autocorrelation; 0 if there is none."""
    centred = np.nan_to_num(levels[:, :16]).astype(np.float64)
    centred -= centred.mean(0)
    spectrum = np.abs(np.fft.rfft(centred, 2 * len(centred), axis=0)) ** 2
    likeness = np.fft.irfft(spectrum.sum(1))[: min(len(centred) // 4, 2 * _WINDOWS[-1])]
    if not len(likeness) or likeness[0] <= 0 or likeness.min() >= 0:
        return 0
    likeness[: np.argmax(likeness < 0)] *= np.arange(np.argmax(likeness < 0)) == 0
    highest = likeness[1:].max() / likeness[0]
    return int(np.argmax(likeness[1:] >= 0.8 * highest * likeness[0])) + 1 if highest > 0.3 else 0
