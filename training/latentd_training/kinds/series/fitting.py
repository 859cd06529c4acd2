"""A timeline to the graph for windows, and to what the runtime needs beside it."""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np
import torch

from latentd.rows import Array
from latentd_export.graphs import export_graph
from latentd_runtime.cores import usable_cores
from latentd_runtime.kinds.series.following import Follower
from latentd_runtime.kinds.series.layout import INPUTS, OUTPUTS
from latentd_runtime.kinds.series.learned import Learned, Limits
from latentd_runtime.kinds.series.limits import fit_limits, long_levels
from latentd_runtime.kinds.series.order import rounds
from latentd_runtime.kinds.series.past import Pasts, borrowed
from latentd_runtime.kinds.series.readings import Readings
from latentd_runtime.kinds.series.schema import DAY, SeriesSchema
from latentd_runtime.kinds.series.times import WEEK_SECONDS, TimeCodec, Times
from latentd_runtime.sessions import CpuSession
from latentd_training.kinds.series.readings import choose_readings, describe_courses, fit_baselines, mark_totals, short
from latentd_training.kinds.series.score import Inputs, SeriesScore
from latentd_training.kinds.series.seasons import FOLDS, HeldOutSeasons, day_numbers, fit_seasons
from latentd_training.kinds.series.timeline import Timeline
from latentd_training.settings import Settings

_MOST_WINDOWS, _MOST_WINDOW_VALUES = 40_000, 2**25
_LEARNING_ROWS = 512, 2048
_CHECKED_ROWS = 64


class Course(NamedTuple):
    """The rows of a timeline, in its order."""

    tensor: Array
    clocks: Array  # with each row's fold as its week
    seasons: HeldOutSeasons


class Described(NamedTuple):
    schema: SeriesSchema
    learned: Learned
    course: Course


def describe(schema: SeriesSchema, tensor: Array, times: Times, timeline: Timeline, keys: list[str]) -> Described:
    """All that needs no window. The limits are left empty."""
    tensor, clocks = tensor[timeline.rows], TimeCodec(schema.time).clocks(times)[timeline.rows]
    readings, states = choose_readings(schema.with_totals.columns, tensor)
    values = Readings(readings, states).values(tensor)
    mark_totals(readings, values, timeline.steps >= 0)
    reader = Readings(readings, states)
    totals, after_gap = values[:, reader.totals], timeline.known == 1
    values[:, reader.totals] = reader.increments(totals, np.roll(totals, 1, 0), after_gap)
    baselines, fleet, typical = fit_baselines(values, reader.totals, timeline.codes, keys)
    own = [baselines.get(key, fleet) for key in keys]
    centres, scales = np.array([[entry.centres, entry.scales] for entry in own]).swapaxes(0, 1)
    scaled = (values - centres[timeline.codes]) / scales[timeline.codes]

    days = day_numbers(times.ticks[timeline.rows], clocks) * schema.time.has_dates
    fitted = fit_seasons(readings, scaled, clocks, days, schema.step)
    seasons, clocks = HeldOutSeasons(fitted), clocks + days % FOLDS * WEEK_SECONDS
    levels = scaled - seasons.at(clocks)[0]
    describe_courses(readings, values, scaled, levels, timeline.steps >= 0)

    longest = max(len(reading.season) for reading in readings)
    season_rows = longest * DAY // (fitted.bins * schema.step)
    learning_rows = int(np.clip(season_rows, *_LEARNING_ROWS))
    if not schema.group:  # its baseline is all that there is to know
        baselines[""].rows = max(baselines[""].rows, learning_rows)
    learned = Learned(
        readings=readings,
        states=states,
        season_bins=fitted.bins,
        season_start=fitted.start,
        baselines=baselines,
        fleet=fleet,
        typical_scales=short(typical),
        learning_rows=learning_rows,
        limits=Limits([], [], []),
    )
    season = "weekly" if longest > fitted.bins else "daily" if longest else ""
    schema = msgspec.structs.replace(schema, window=timeline.window(levels, bool(season)), season=season)
    return Described(schema, learned, Course(tensor, clocks, seasons))


@torch.no_grad()
def fit(
    schema: SeriesSchema, learned: Learned, course: Course, timeline: Timeline, keys: list[str], settings: Settings
) -> tuple[bytes, Learned]:
    torch.manual_seed(settings.seed)  # so that the graph does not depend on how the table's model was trained
    follower = Follower(schema, learned)
    follower.seasons = course.seasons
    places, inputs = _windows(follower, Pasts(schema, learned, b""), course, timeline, keys)
    # Stretches from all through the data. Single rows would be too like their neighbours to stand for new ones.
    stretches = 8 if len(timeline.rows) > 4000 else 4
    is_held = torch.from_numpy(places * 4 * stretches // len(timeline.rows) % 4 == 3)
    training = (~is_held).nonzero()[:, 0]
    held_out = inputs.take(is_held)
    score = SeriesScore(follower.layout, inputs.take(training[torch.randperm(len(training))]), held_out, settings)

    arrays = [part.numpy() for part in held_out]
    checked = {name: part[:: max(1, len(part) // _CHECKED_ROWS)] for name, part in zip(INPUTS, arrays, strict=True)}
    graph = export_graph(score, checked, OUTPUTS)
    (terms,) = CpuSession(graph, 256, usable_cores()).run(["terms"], arrays)
    levels = long_levels(inputs.windows.numpy()), inputs.known[:, 0].numpy()
    limits = fit_limits(follower.layout, terms, arrays[2][:, 0], *levels, settings.false_alarm_rate)
    return graph, msgspec.structs.replace(learned, limits=limits)


def _windows(
    follower: Follower, pasts: Pasts, course: Course, timeline: Timeline, keys: list[str]
) -> tuple[Array, Inputs]:
    """The inputs of as many rows as memory allows, made as scoring makes them, and those rows' places."""
    count = len(timeline.rows)
    most = min(_MOST_WINDOWS, _MOST_WINDOW_VALUES // follower.layout.row_values)
    is_kept = torch.randperm(count).numpy() < most
    records, _ = pasts.read(keys, {})
    after_gap, parts = timeline.known == 1, []
    for groups, places in rounds(timeline.codes, follower.layout):
        with borrowed(records, groups) as past:
            inputs = follower.advance(past, course.tensor[places], course.clocks[places], after_gap[places]).inputs
        kept = is_kept[places.ravel()]
        parts.append([array[kept] for array in (places.ravel(), *inputs)])
    places, *arrays = map(np.concatenate, zip(*parts, strict=True))
    return places, Inputs(*map(torch.from_numpy, arrays))
