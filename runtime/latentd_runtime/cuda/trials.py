"""A few rows for each graph, with the CPU's results, which a GPU must reproduce before it is trusted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentd.rows import Array
from latentd_runtime.graph_names import DRAWER, GraphFile
from latentd_runtime.sessions import open_session

ROWS = 6
_BLANK_ROWS = 2
# A choice between two near-equal options, such as two neighbours, may fall either way for a rare row.
_STRAY_ROWS = 1
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Trial:
    inputs: dict[str, Array]
    expected: dict[str, Array]

    def differing(self, results: Sequence[Array]) -> list[str]:
        """The outputs whose results are not the CPU's."""
        pairs = zip(self.expected.items(), results, strict=True)
        return [name for (name, wanted), got in pairs if not _agree(got, wanted)]


def _agree(got: Array, wanted: Array) -> bool:
    # Pixels are rounded, so they may be one step apart.
    slack = 1 if wanted.dtype == np.uint8 else _TOLERANCE * np.median(np.nan_to_num(np.abs(wanted)), axis=0) + 1e-4
    close = np.isclose(got.astype(float), wanted.astype(float), _TOLERANCE, slack, equal_nan=True)
    return bool((~close.reshape(ROWS, -1).all(axis=1)).sum() <= _STRAY_ROWS)


def make_trials(
    graphs: Mapping[GraphFile, bytes], blanks: Mapping[GraphFile, Sequence[Array]], threads: int
) -> dict[GraphFile, Trial]:
    """`blanks` are inputs that hold gaps. Alone they would leave most weights unused, so the other rows are what
    the decoder draws, which resembles the model's data, or else noise."""
    random, trials = np.random.default_rng(0), dict[GraphFile, Trial]()
    drawn: list[Array] = []
    for name in sorted(graphs, key=lambda name: name != "decoder.onnx"):
        session = open_session(graphs[name], threads)
        inputs = {node.name: _varied(node, drawn, random) for node in session.get_inputs()}
        if name == DRAWER:  # outside its range, noise alone would decide each cell
            inputs["noise"] = random.random(inputs["noise"].shape, np.float32)
        for array, blank in zip(inputs.values(), blanks.get(name, ()), strict=False):
            array[:_BLANK_ROWS] = blank[0]
        outputs = [node.name for node in session.get_outputs()]
        trials[name] = Trial(inputs, dict(zip(outputs, session.run(outputs, inputs), strict=True)))
        if name == "decoder.onnx":
            drawn = list(trials[name].expected.values())
    return trials


def _varied(node: Any, drawn: Sequence[Array], random: np.random.Generator) -> Array:
    element = node.type.removeprefix("tensor(").removesuffix(")")
    shape, dtype = (ROWS, *node.shape[1:]), np.dtype("float32" if element == "float" else element)
    for rows in drawn:
        if rows.shape == shape and rows.dtype.kind == dtype.kind:
            return rows.astype(dtype)
    if dtype.kind == "f":
        return random.standard_normal(shape).astype(dtype)
    # Wider integers are indexes, such as labels, of which there are at least two.
    return random.integers(256 if dtype == np.uint8 else 2, size=shape).astype(dtype)
