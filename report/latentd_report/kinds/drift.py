"""Columns that have died or drifted since training."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_report.parts import shown
from latentd_report.subject import Subject
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, NumberColumn, TableSchema

_FEWEST_ROWS = 30
_LATEST_SHARE = 0.2
_MOST_WARNINGS = 8


def changed_columns(schema: TableSchema, subject: Subject) -> list[str]:
    total = len(subject.flagged)
    if total < _FEWEST_ROWS:
        return []
    latest = subject.latest[-max(_FEWEST_ROWS, int(_LATEST_SHARE * total)) :]
    where = f"the last {len(latest):,} rows"
    found = []
    for at, column in enumerate(schema.columns):
        values = subject.latest[:, at]
        if isinstance(column, CategoryColumn):
            change = _new_categories(latest[:, at], where) or (not column.has_missing and _death(values, [], total))
        else:
            marginal = subject.model.manifest.marginals.get(column.name)
            usual = marginal.real if marginal else [column.low, column.high]
            change = _death(values, usual, total, column) or _drift(column, latest[:, at], usual, where)
        if change:
            found.append(f"{column.name} {change}.")
    more = len(found) - _MOST_WARNINGS
    return found[:_MOST_WARNINGS] + [f"{more} more columns have changed too."] * (more > 0)


def _death(values: Array, usual: list[float], total: int, column: NumberColumn | None = None) -> str:
    """`usual` are quantiles of the training values."""
    last = values[-1]
    is_gap = np.isnan(last) or (column is not None and last in column.specials)
    same = np.isnan(values) if np.isnan(last) else values == last
    run = len(values) if same.all() else int(same[::-1].argmin())
    if run < max(_FEWEST_ROWS, min(total / 20, len(values))):
        return ""
    span = f"all {run:,} rows" if run == total else f"the last {run:,} rows{' or more' * (run == len(values))}"
    if is_gap:
        # Where training had gaps too, they may be most of the column, so only a change within these rows tells.
        had_gaps = column is not None and (column.has_missing or last in column.specials)
        return "" if had_gaps and (same.all() or same[:-run].mean() > 0.5) else f"has died: it has no reading in {span}"
    if column is None or np.mean(np.equal(usual, last)) >= 0.25:  # it often stood at this value in training
        return ""
    return f"has died: it stands at {shown(float(last))} in {span}"


def _drift(column: NumberColumn, values: Array, usual: list[float], where: str) -> str:
    ordinary = values[~np.isnan(values) & ~np.isin(values, column.specials)]
    if len(ordinary) < max(_FEWEST_ROWS / 2, len(values) / 4):
        return ""
    low, middle, high = np.quantile(usual, [0.05, 0.5, 0.95]) if usual[2:] else (usual[0], column.mean, usual[-1])
    now = np.median(ordinary)
    if low <= now <= high or abs(now - middle) < 0.25 * column.deviation:
        return ""
    return f"has drifted: its median is {now:.4g} in {where}, where training mostly saw {low:.4g} to {high:.4g}"


def _new_categories(values: Array, where: str) -> str:
    share = float((values == UNSEEN).mean())
    return f"has drifted: {share:.0%} of {where} have a category that training never saw" if share > 0.2 else ""
