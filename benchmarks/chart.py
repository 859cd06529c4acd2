"""The chart in docs/performance.md."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure


def draw_chart(rates: dict[str, float], file: Path) -> None:
    """`rates` are single-row calls a second with 64 in flight, by server and client."""
    names = sorted(rates, key=rates.__getitem__)
    figure = Figure((7.5, 3.4), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    colours = ["#2b6cb0" if name.startswith("latentd") else "#a0aec0" for name in names]
    axes.bar_label(axes.barh(names, [rates[name] for name in names], color=colours), fmt="{:,.0f}", padding=3)
    axes.set(xticks=[], title="Single-row calls a second, 64 in flight, on one core", xmargin=0.12)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file)
