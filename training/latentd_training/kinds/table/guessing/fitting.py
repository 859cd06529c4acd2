"""A table's rows to the graphs that guess and draw cells, and to what model.json holds beside them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from latentd.rows import Array
from latentd_export.graphs import export_graph
from latentd_runtime.graph_names import DRAWER, DRAWN, GUESSER, ODDS, GraphFile
from latentd_runtime.kinds.table.guessing.guesser import MOST_STEPS, noise_for
from latentd_runtime.kinds.table.guessing.layout import Layout, is_reading, with_label
from latentd_runtime.kinds.table.guessing.learned import Guessing, Ranks
from latentd_runtime.kinds.table.guessing.sheet import Sheet
from latentd_runtime.kinds.table.schema import ColumnSchema, NumberColumn
from latentd_runtime.progress import progress
from latentd_training.data import examples as data
from latentd_training.data.splits import Split
from latentd_training.kinds.table.guessing.drawing import Drawing
from latentd_training.kinds.table.guessing.loop import Examples, train_network
from latentd_training.kinds.table.guessing.network import Network
from latentd_training.kinds.table.guessing.plans import Plan, plan_for
from latentd_training.kinds.table.guessing.ranks import fit_ranks
from latentd_training.kinds.table.guessing.rules import drawing_order, find_rules
from latentd_training.settings import Settings

_LISTED_VALUES = 2**15  # of all columns' ranks together
_MOST_ROWS, _MOST_VALUES = 100_000, 2**21
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.07, 600
_EXPORTED_ROWS = 64


def fit_guessing(
    columns: Sequence[ColumnSchema], tensor: Array, read: data.Examples, split: Split, settings: Settings, effort: float
) -> tuple[dict[GraphFile, bytes], Guessing]:
    split = split._replace(training=split.training[split.training < len(read.rows)])  # verdicts stay out of the ranks
    chosen, held_out = _chosen_rows(len(columns), read.weights, split, np.random.default_rng(settings.seed))
    rules = find_rules(columns, distinct := tensor[np.unique(chosen), : len(columns)])
    order, rows = drawing_order(columns, distinct, rules), tensor[chosen, : len(columns)]
    ranks = _ranks(columns, rows)
    if labelled := len(np.unique(read.labels)) > 1:
        rows = np.column_stack([rows, np.where(read.labels < 0, np.nan, read.labels)[chosen]])
        order = [len(columns), *order]
    names: list[GraphFile] = [GUESSER, DRAWER] if len(columns) <= MOST_STEPS else [GUESSER]
    plans = [plan_for(len(rows), len(columns), len(ranks), settings.epochs, effort, name == DRAWER) for name in names]
    layout = Layout(with_label(columns, read.classes, labelled), ranks, plans[0].components)
    examples = _examples(layout, rows, held_out, order)
    networks = [Network(layout, examples.cells[:, : layout.width], plan) for plan in plans]
    for drawer in networks[1:]:
        drawer.look_back_only(examples.places)
    _train_side_by_side(networks, plans, examples)
    shown = examples.cells[:_EXPORTED_ROWS]
    inputs = {"cells": networks[0].hiding(shown, torch.rand(len(shown), layout.width) < 0.3).numpy()}
    graphs: dict[GraphFile, bytes] = {GUESSER: export_graph(networks[0], inputs, ODDS)}
    for drawer in networks[1:]:
        noise = noise_for(0, 0, _EXPORTED_ROWS, layout.width).astype(np.float32)
        inputs = {"noise": noise, "given": np.zeros((len(noise), 1), np.float32)}
        graphs[DRAWER] = export_graph(Drawing(drawer, layout, order), inputs, DRAWN)
    return graphs, Guessing(ranks, layout.components, labelled, order, rules)


def _train_side_by_side(networks: list[Network], plans: list[Plan], examples: Examples) -> None:
    """Their steps are too small to share between cores. Only the first draws random numbers, so runs repeat."""
    threads, given_up = torch.get_num_threads(), threading.Event()
    torch.set_num_threads(1 if networks[1:] else threads)
    with ThreadPoolExecutor(1) as pool, progress("learning to fill cells") as report, torch.enable_grad():
        try:
            others = [
                pool.submit(all, (not given_up.is_set() for _ in train_network(network, plan, examples)))
                for network, plan in zip(networks[1:], plans[1:], strict=True)
            ]
            for done in train_network(networks[0], plans[0], examples):
                report(done, "")
            for other in others:
                other.result()
        finally:
            given_up.set()
            torch.set_num_threads(threads)


def _chosen_rows(width: int, weights: Array | None, split: Split, generator: np.random.Generator) -> tuple[Array, int]:
    """Indexes, as often as their weights say, and how many at their end are held out. Those come from the split's
    blocks, since in a log a random row has near-duplicates."""
    spare = np.concatenate([generator.permutation(split.validation), generator.permutation(split.calibration)])
    most = min(_MOST_ROWS, max(500, _MOST_VALUES // width))
    held_out = int(np.clip(_HELD_OUT_SHARE * min(most, len(spare) + len(split.training)), 2, _MOST_HELD_OUT))
    held, rows = spare[:held_out], generator.permutation(np.concatenate([split.training, spare[held_out:]]))
    if weights is None or not (weights[held].sum() and weights[rows].sum()):
        return np.concatenate([rows[:most], held]), held_out
    drawn = [
        generator.choice(some, min(most, len(some)), p=weights[some] / weights[some].sum()) for some in (rows, held)
    ]
    return np.concatenate(drawn), held_out


def _ranks(columns: Sequence[ColumnSchema], rows: Array) -> list[Ranks]:
    budget, ranks = int(np.clip(_LISTED_VALUES // len(columns), 16, 1024)), []
    for column, values in zip(columns, rows.T, strict=True):
        if isinstance(column, NumberColumn):
            readings = values[is_reading(column, values)]
            ranks.append(fit_ranks(readings if len(readings) else np.array([column.low]), column.decimals, budget))
    return ranks


def _examples(layout: Layout, rows: Array, held_out: int, order: list[int]) -> Examples:
    cells = Sheet.of(layout, rows, np.ones(rows.shape, bool)).cells
    stretches = np.empty((len(rows), 2, layout.numbers), np.float32)
    for place, column in enumerate(np.flatnonzero(layout.is_number)):
        values = np.where(cells[:, column] == 1, rows[:, column], 0)
        stretches[:, 0, place], stretches[:, 1, place] = layout.stretches(np.full(len(rows), column), values)
    return Examples(torch.from_numpy(cells), torch.from_numpy(stretches), held_out, torch.tensor(order).argsort())
