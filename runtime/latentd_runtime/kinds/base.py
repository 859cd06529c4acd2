"""What the rest of latentd needs of a kind of input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from latentd.calls import Call, Operation, Options
from latentd.errors import Unsupported
from latentd.operations import FILL
from latentd.results import Result, Scores, UserRows
from latentd.rows import Array, Rows
from latentd_runtime.calibration import PValues
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import SCORER, SCORES
from latentd_runtime.graphs import Graphs
from latentd_runtime.inputs import Codec, Tensorised
from latentd_runtime.manifest import Manifest
from latentd_runtime.stages import Stage, Work

# Runs the scorer: takes the outputs' names and the inputs.
RunScorer: TypeAlias = Callable[[list[str], Sequence[Array]], list[Array]]


class InputFacts(NamedTuple):
    """Named as in `ModelInfo`."""

    input: str
    shape: list[int]
    dtype: str
    columns: list[str]
    text_columns: list[str]
    time_columns: list[str]
    group_column: str


class Gaps(NamedTuple):
    """Counts by column."""

    missing: dict[str, int]
    unseen: dict[str, int]


class Kind(ABC):
    sample_formats: ClassVar[tuple[str, ...]]  # a folder of samples has the first
    effort_per_value: ClassVar[float] = 1.0  # see `Sizes`
    int8_refusal: ClassVar[str] = ""

    codec: Codec
    facts: InputFacts
    row_values: int

    def __init__(self, files: ModelFiles, graphs: Graphs) -> None:
        self._manifest, self._version = files.manifest, files.version
        self.p_values = PValues(files.manifest.calibration)
        self._plain = Stage("score", graphs, SCORER, SCORES, self.p_values)

    def score(self, call: Call[Any]) -> Work:
        options = call.options
        stage = self._detailed_stage(options) if options.explain or options.heatmap or options.boxes else self._plain
        read = self.codec.read(call.rows, options.mark_bad_rows)
        tensor = read.tensor if options.mark_bad_rows else read.checked()
        return Work(stage, (self.for_graphs(tensor),), lambda outputs: self._scores(call, read, outputs))

    def impossible(self, tensor: Array) -> Array:
        """Which rows are alarms whatever the threshold is."""
        return np.zeros(len(tensor), bool)

    def for_graphs(self, tensor: Array) -> Array:
        """From what the codec reads."""
        return tensor

    def from_graphs(self, decoded: Array, originals: Array | None = None, choices: Array | None = None) -> Array:
        """To what the codec writes. `originals` are the rows that it was made of; `choices`, a uniform draw each."""
        return decoded

    def is_sequential(self, call: Call[Any]) -> bool:
        """Whether a row's result depends on the rows before it, so that the call can be neither merged nor cut."""
        return False

    def calibrated_in_order(self, manifest: Manifest, parts: Sequence[Rows]) -> Manifest:
        """Sets anew what a calibration on rows alone does not, from parts of normal data."""
        return manifest

    def why_not(self, operation: Operation) -> str:
        """For an operation that the model does not list."""
        if operation is FILL:
            return "it is a model of images, and only tables and arrays have gaps"
        return "it models a backbone's features, not pixels, so it can't draw pictures. Train with --arch conv for that"

    def fill(self, call: Call[Any]) -> Work:
        raise Unsupported(self.why_not(call.operation))

    def draw(self, call: Call[Any], labels: Array, done: Callable[[Array, Array], Work]) -> Work | None:
        """Samples that don't come from the decoder, if the kind has any. `done` takes them and their labels."""
        if call.options.given:
            raise Unsupported("given is for tables and arrays; a model of images takes a label")
        return None

    def finish_samples(self, call: Call[Any], decoded: Array, done: Callable[[Array], Result]) -> Result | Work:
        """`done` takes the decoder's samples once they are as they should be."""
        return done(decoded)

    def write_samples(self, call: Call[Any], tensor: Array) -> UserRows:
        return self.codec.write(tensor)

    def gaps(self, tensor: Array) -> Gaps | None:
        """In a batch that is about to be scored. None if it has none."""
        return None

    @classmethod
    def calibration_scores(cls, run: RunScorer, tensor: Array) -> tuple[Array, Array | None]:
        """Each row's score and, where there are heat maps, the heat that its hottest places pass."""
        return run(SCORES[:1], [tensor])[0], None

    @abstractmethod
    def rows_of(self, tensor: Array) -> Rows:
        """Rows that the codec reads as this very tensor."""

    @abstractmethod
    def example_calls(self, count: int) -> list[Call[Any]]:
        """A call of `count` blank rows for each stage that scores. The first has no options."""

    @abstractmethod
    def _detailed_stage(self, options: Options) -> Stage:
        """For a call that asks for causes, heat maps or boxes. Raises `Unsupported` for what this kind lacks."""

    @abstractmethod
    def _add_details(self, scores: Scores, call: Call[Any], tensor: Array, details: Sequence[Array]) -> Work | None:
        """Or gives the work that will."""

    def _scores(self, call: Call[Any], read: Tensorised, outputs: Sequence[Array]) -> Scores | Work:
        options, p_value = call.options, outputs[0]
        rate = options.false_alarm_rate or self._manifest.calibration.false_alarm_rate
        scores = Scores(outputs[1], p_value, p_value <= rate, outputs[2], self._version)
        more = self._add_details(scores, call, read.tensor, outputs[3:]) if len(outputs) > 3 else None
        if options.mark_bad_rows:
            scores.error = [None] * len(scores)
            for row, error in read.errors.items():
                scores.mark(row, error)
        return more or scores
