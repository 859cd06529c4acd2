"""The insides of a model of a table: real against sampled columns, and a few rows."""

from __future__ import annotations

from typing import cast

import numpy as np

from latentd.packing import pack
from latentd.results import UserRows
from latentd.rows import Array, Table
from latentd_report.figures.latent_space import latent_section
from latentd_report.figures.training import training_section
from latentd_report.parts import BLUE, ORANGE, Grid, Picture, Section, chart, new_axes, short, shown
from latentd_report.subject import Subject
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, NumberColumn, TableSchema, describe_column

_MOST_CHARTS = 36
_MOST_BARS = 8
_MOST_EMBEDDED_CATEGORIES = 50
_SHOWN_ROWS = 5
_CHART_SIZE = (2.9, 2.0)


def sections(subject: Subject) -> list[Section | None]:
    note = " Half of the training rows are corrupted on purpose, so their loss is above that of the validation rows."
    return [
        *(make(subject) for make in (column_section, row_section, schema_section)),
        latent_section(subject, _as_points),
        training_section(subject, note if subject.model.manifest.settings["score"] == "auto" else ""),
    ]


def _as_points(subject: Subject, tensor: Array) -> Array:
    schema = cast(TableSchema, subject.model.manifest.schema)
    blocks = []
    for column, values in zip(schema.columns, tensor.T, strict=True):
        if isinstance(column, CategoryColumn):
            blocks.append(values[:, None] == np.arange(min(len(column.categories), _MOST_EMBEDDED_CATEGORIES)))
        else:
            standard = np.where(np.isin(values, column.specials), np.nan, (values - column.mean) / column.deviation)
            blocks.append(np.column_stack([np.nan_to_num(standard).clip(-10, 10), np.isnan(standard)]))
    return np.hstack(blocks).astype(float)


def column_section(subject: Subject) -> Section:
    schema = cast(TableSchema, subject.model.manifest.schema)
    real = subject.tensor[subject.normal]
    drawn = subject.model.codec.read(pack(subject.model.sample(max(len(real), 1000), seed=0).rows)).tensor
    order = sorted(range(len(schema.columns)), key=lambda index: isinstance(schema.columns[index], CategoryColumn))[
        :_MOST_CHARTS
    ]
    pictures = [
        _numbers(column, real[:, index], drawn[:, index])
        if isinstance(column, NumberColumn)
        else _categories(column, real[:, index], drawn[:, index])
        for index in order
        for column in [schema.columns[index]]
    ]
    text = "Blue is this data, without its labelled anomalies. Orange is rows that the model drew."
    more = f" These are {len(order)} of the {len(schema.columns)} columns." * (len(order) < len(schema.columns))
    return Section("Real and sampled columns", text + more, pictures)


def _numbers(column: NumberColumn, real: Array, drawn: Array) -> Picture:
    ordinary = [values[~np.isnan(values) & ~np.isin(values, column.specials)] for values in (real, drawn)]
    axes, together = new_axes(size=_CHART_SIZE), np.concatenate([*ordinary, [column.mean]])
    low, high = np.quantile(together, [0.005, 0.995])
    # Bars as wide as a whole number of the data's steps, or some would hold two values and some one.
    step = 10.0 ** -(column.decimals if column.decimals is not None else 300)
    width = max(np.ceil((high - low) / 24 / step), 1) * step if step > 1e-9 else (high - low) / 24 or column.deviation
    bins = (low - min(step, width) / 2 + width * np.arange(int((high - low) / width) + 2)).tolist()
    real_weights, drawn_weights = (np.full(len(values), 1 / max(len(values), 1)) for values in ordinary)
    axes.hist(ordinary[0], bins, weights=real_weights, color=BLUE, histtype="stepfilled", alpha=0.45)
    axes.hist(ordinary[1], bins, weights=drawn_weights, color=ORANGE, histtype="step", linewidth=1.5)
    axes.set(yticks=[], xlabel="value", ylabel="share of rows")
    axes.locator_params(axis="x", nbins=4)
    other = [1 - len(kept) / len(values) for kept, values in zip(ordinary, (real, drawn), strict=True)]
    note = f" (missing or special: {other[0]:.0%} real, {other[1]:.0%} sampled)" * any(other)
    return chart(axes, column.name + note, "tile")


def _categories(column: CategoryColumn, real: Array, drawn: Array) -> Picture:
    names = [short(category, 14) for category in column.categories[:_MOST_BARS]] + ["missing"] * column.has_missing
    codes = [*range(len(names) - column.has_missing), *[UNSEEN - 1] * column.has_missing]
    axes, positions = new_axes(size=_CHART_SIZE), np.arange(len(names))
    for values, colour, shift in ((real, BLUE, -0.2), (drawn, ORANGE, 0.2)):
        shares = (np.nan_to_num(values, nan=UNSEEN - 1)[:, None] == codes).mean(axis=0)
        axes.barh(positions + shift, shares, 0.38, color=colour, alpha=0.6 if colour == BLUE else 1)
    axes.set_yticks(positions, names)
    axes.set(xlabel="share of rows")
    axes.invert_yaxis()
    return chart(axes, column.name, "tile")


def row_section(subject: Subject) -> Section:
    model, schema = subject.model, cast(TableSchema, subject.model.manifest.schema)
    names = [column.name for column in schema.columns][:_MOST_CHARTS]

    def cells(rows: UserRows) -> list[list[str]]:
        columns = (
            [rows[name] for name in names] if isinstance(rows, dict) else rows.reshape(len(rows), -1).T[: len(names)]
        )
        return [
            [shown(float(f"{cell:.4g}") if isinstance(cell, float) else cell) for cell in row]
            for row in zip(*(c.tolist() for c in columns), strict=True)
        ]

    some = cast(Table, subject.rows(np.flatnonzero(subject.normal)[:3]))
    originals = [list(map(shown, row)) for row in zip(*(some.columns[name].tolist() for name in names), strict=True)]
    pairs = zip(originals, cells(model.reconstruct(some)), strict=True)
    compared = [[kind, *row] for pair in pairs for kind, row in zip(("original", "reconstructed"), pair, strict=True)]
    grids = [
        Grid(["", *names], compared, "Reconstructions"),
        Grid(names, cells(model.sample(_SHOWN_ROWS, seed=0).rows), "Samples"),
    ]
    if len(some) > 1:
        grids.append(
            Grid(
                names,
                cells(model.interpolate(some[:2], _SHOWN_ROWS)),
                "From the first row to the second, through the latent space",
            )
        )
    return Section("Rows", "What the decoder makes, in the data's own units.", grids=grids)


def schema_section(subject: Subject) -> Section:
    schema = cast(TableSchema, subject.model.manifest.schema)
    rows = [[column.name, describe_column(column)] for column in schema.columns[:200]]
    rows += [[name, f"left out: {reason}"] for name, reason in schema.left_out.items()]
    return Section("Columns", "What training made of each column.", grids=[Grid(["column", "read as"], rows)])
