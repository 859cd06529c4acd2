"""The tensor-only step of each operation, which is all that a batch shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from latentd.results import Result
from latentd.rows import Array
from latentd_runtime.calibration import PValues
from latentd_runtime.graph_names import GraphFile
from latentd_runtime.graphs import Graphs


@dataclass(eq=False)
class Stage:
    """A graph and the outputs wanted of it. A stage that scores puts the p-values first."""

    name: str
    graphs: Graphs
    file: GraphFile
    outputs: list[str]
    p_values: PValues | None = None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        session = self.graphs.session(self.file)
        if len(inputs[0]):
            arrays = session.run(self.outputs, inputs)
        else:  # not every operator takes an empty batch
            blank = [np.zeros((1, *array.shape[1:]), array.dtype) for array in inputs]
            arrays = [array[:0] for array in session.run(self.outputs, blank)]
        return arrays if self.p_values is None else [self.p_values(arrays[0]), *arrays]


@dataclass(slots=True)
class Work:
    """A prepared call. Row i of the stage's outputs belongs to row i of `inputs`, and `finish` makes the
    result of them, or more work."""

    stage: Stage
    inputs: Sequence[Array]
    finish: Callable[[Sequence[Array]], Result | Work]
