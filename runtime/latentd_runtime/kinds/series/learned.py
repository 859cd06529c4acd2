"""The `series` field of model.json: what training learned that is needed outside the graph."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from latentd_runtime.calibration import Calibration
from latentd_runtime.inputs import Size


class Reading(Struct, omit_defaults=True):
    """A number that is followed through time. From `move` on, values are in a group's own scale."""

    column: int
    category: int | None = None  # it is then 1 while the column has this category, and otherwise 0
    markers: list[float] = []  # special values, which count as missing
    # For a running total, which is followed by its increments: whether it sometimes starts again.
    total: Literal["", "rises", "restarts"] = ""
    rest: float = 0.0  # the most common value
    # The longest runs of one value that are normal: of any other, of `rest`, and of missing. None for no limit.
    longest_runs: tuple[int | None, int | None, int | None] = (None, None, None)
    move: float = 1.0  # the mean change from row to row
    persistence: float = 0.0  # the correlation with the row before
    factors: list[float] = []  # of what it shares with the other readings
    season: list[float] = []  # its mean through a day, or through a week from Monday
    season_spread: list[float] = []


class State(Struct):
    """A column that is judged by how rare its value is."""

    column: int
    rarities: list[float]  # of an unseen value, and then of each category
    constant: float | None = None  # a number column's only value, which stands for the first category


class Baseline(Struct, array_like=True):
    rows: int
    centres: list[float]  # for each reading
    scales: list[Annotated[float, Meta(gt=0)]]


class Limits(Struct):
    """How far normal rows go. `calibrate` sets these anew."""

    calibrations: list[Calibration]  # of the score, for each of `Layout.stages`
    highest_terms: list[float]
    levels: list[list[float]]  # four quantiles of each reading's long level: lowest, low, high, highest


class Learned(Struct, kw_only=True):
    readings: Annotated[list[Reading], Meta(min_length=1)]
    states: list[State]
    season_bins: Size = 1  # in a day
    season_start: int = 0  # the middle of the first bin, in seconds
    baselines: dict[str, Baseline]  # by group
    fleet: Baseline  # that of all rows together, for a lone row of an unknown group
    typical_scales: list[float]  # of one group
    learning_rows: int  # a group's baseline is fixed once it rests on so many
    limits: Limits
