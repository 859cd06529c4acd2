"""The calls that the guesser answers, as work for its graph."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from latentd.calls import Call
from latentd.errors import InvalidInput
from latentd.results import Decoded, Result, Scores
from latentd.rows import Array
from latentd.values import EXACT_INTEGERS, listing, require_name
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import DRAWER, DRAWN, GUESSER, ODDS
from latentd_runtime.graphs import Graphs
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.guessing.blaming import blame_cells
from latentd_runtime.kinds.table.guessing.guesser import Guesser, noise_for
from latentd_runtime.kinds.table.guessing.layout import MOST_OPTIONS, Layout, with_label
from latentd_runtime.kinds.table.guessing.learned import STRANGE
from latentd_runtime.kinds.table.guessing.sheet import Sheet
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn
from latentd_runtime.sampling import NO_LABEL
from latentd_runtime.stages import Stage, Work

T = TypeVar("T")
# Yields the guesser's input, or another stage with its inputs, and is sent the first output.
Steps: TypeAlias = Generator[Array | tuple[Stage, list[Array]], Array, T]
# Takes drawn rows, as the graphs take them, and their labels.
Drawn: TypeAlias = Callable[[Array, Array], Result | Work]

_BELOW_ONE = np.nextafter(np.float32(1), np.float32(0))  # a draw may have been rounded up
_MOST_REDRAWS = 5
_VALUES_AT_ONCE = 2**17  # so that memory does not grow with a call, and a step's arrays stay in the cache


class Opened:
    """What all calls to one model share."""

    def __init__(self, files: ModelFiles, graphs: Graphs, codec: TableCodec, scoring: Stage) -> None:
        learned = files.manifest.guessing
        assert learned is not None
        self.codec, self.version, self.learned = codec, files.version, learned
        self.width = len(seen := learned.columns or codec.schema.columns)
        columns = with_label(seen, files.manifest.labels.classes, learned.labelled)
        self.guesser = Guesser(Layout(columns, learned.ranks, learned.components), learned)
        self.stages = Stage("guess", graphs, GUESSER, ODDS), Stage("draw", graphs, DRAWER, DRAWN), scoring
        self.has_drawer = DRAWER in files.graphs


class Answers:
    def __init__(self, opened: Opened, for_graphs: Callable[[Array], Array], from_graphs: Callable[..., Array]) -> None:
        """The last two are the kind's. A fleet's rows are guessed on their group's scale, and without their group."""
        self._codec, self._columns, self._version = opened.codec, opened.codec.schema.columns, opened.version
        self._for_graphs, self._from_graphs, self._is_scaled = for_graphs, from_graphs, bool(opened.learned.columns)
        self._guesser, self._layout, self._width = opened.guesser, opened.guesser.layout, opened.width
        self._guessing, self._drawing, self._scoring = opened.stages
        self._is_labelled, self._redrawn = opened.learned.labelled, opened.learned.redrawn
        self.has_drawer, self.has_rules = opened.has_drawer, bool(opened.learned.rules)

    def fill(self, call: Call[Any]) -> Work:
        tensor = self._codec.read(call.rows, takes_nan=True).checked()

        def steps() -> Steps[Result]:
            filled = tensor.copy()
            for part in self._parts(len(tensor)):
                inner = self._inner(tensor[part])
                if not len(some := np.flatnonzero(np.isnan(inner).any(1))):
                    continue
                rows, gaps = tensor[part][some], np.isnan(inner := inner[some])
                sheet, wanted = Sheet.of(self._layout, inner, ~gaps), np.zeros((len(gaps), self._layout.width), bool)
                wanted[:, : self._width] = gaps
                if call.options.seed is None:
                    yield from self._guesser.guess(sheet, wanted)
                else:
                    yield from self._guesser.draw(sheet, wanted, self._noise(call, part)[some], with_gaps=False)
                filled[part][some] = np.where(np.isnan(rows), self._outer(sheet.values, rows), rows)
            return Decoded(self._codec.write_filled(call.rows, tensor, filled), self._version)

        return _work(self._guessing, self._layout, steps())

    def sample(self, call: Call[Any], labels: Array, proposed: Array | None, done: Drawn) -> Work:
        given = self._given(call)

        def steps() -> Steps[Result | Work]:
            drawn, theirs = np.empty((call.count, len(self._columns))), labels.copy()
            for part in self._parts(call.count):
                if given or proposed is not None:
                    noise, own = self._noise(call, part), None if proposed is None else proposed[part]
                    drawn[part], theirs[part] = yield from self._completed(noise, labels[part], given, own)
                else:
                    drawn[part], theirs[part] = yield from self._screened(call, part, labels[part])
            return done(drawn, theirs)

        return _work(self._guessing, self._layout, steps())

    def _screened(self, call: Call[Any], part: slice, labels: Array) -> Steps[tuple[Array, Array]]:
        """Where the drawer strays, most of the rows that the score finds strange are drawn again."""
        rows, theirs = yield from self._whole(noise := self._noise(call, part), labels)
        left = np.arange(len(rows))
        for attempt in range(1, 1 + _MOST_REDRAWS * bool(self._redrawn)):
            p_values = yield self._scoring, [self._for_graphs(rows[left])]
            left = left[(p_values <= STRANGE) & (noise[:, -1, 1] < self._redrawn)]
            if not len(left):
                break
            noise = self._noise(call, part, attempt)[left]
            rows[left], theirs[left] = yield from self._whole(noise, labels[left])
        return rows, theirs

    def _whole(self, noise: Array, labels: Array) -> Steps[tuple[Array, Array]]:
        """Rows from the drawer. The few cells that break a rule are then drawn again."""
        label_options = np.minimum(labels + 1, MOST_OPTIONS) * self._is_labelled
        uniform = np.minimum(noise[:, :-1].astype(np.float32), _BELOW_ONE)
        cells = yield self._drawing, [uniform, label_options[:, None].astype(np.float32)]
        inner = self._layout.values_of(cells, noise[:, :-1, 1])
        rows, labels = self._outer(inner, None, noise[:, -1, 0]), self._labels_in(inner, labels)
        return (yield from self._completed(noise, labels, {}, rows)) if self.has_rules else (rows, labels)

    def _completed(
        self, noise: Array, labels: Array, given: dict[int, float], proposed: Array | None
    ) -> Steps[tuple[Array, Array]]:
        """Of `proposed` rows, every cell stays that the rules and the given values allow."""
        columns, values = list(given), list(given.values())
        blank, is_given = np.full((len(noise), self._width), np.nan), np.isin(np.arange(self._width), columns)
        rows = self._from_graphs(blank, None, noise[:, -1, 0]) if proposed is None else proposed.copy()
        rows[:, columns] = values
        sheet = Sheet.of(self._layout, self._inner(rows), np.broadcast_to(is_given, blank.shape))
        if self._is_labelled and len(own := np.flatnonzero(labels != NO_LABEL)):
            sheet.put(own, np.full(len(own), self._width), labels[own].astype(float))
        if proposed is not None:
            self._guesser.accept(sheet, self._inner(proposed))
        wanted = ~sheet.known
        wanted[:, self._width :] &= proposed is None
        yield from self._guesser.draw(sheet, wanted, noise, with_gaps=True)
        drawn = self._outer(sheet.values, rows)
        drawn[:, columns] = values
        return drawn, self._labels_in(sheet.values, labels)

    def _labels_in(self, inner: Array, otherwise: Array) -> Array:
        return np.nan_to_num(inner[:, -1], nan=NO_LABEL).astype(np.int64) if self._is_labelled else otherwise.copy()

    def too_precise(self, call: Call[Any]) -> list[int]:
        """The columns whose given value the data's precision can't hold."""
        if not (given := self._given(call)):
            return []
        row = np.zeros((1, len(self._columns)))
        row[0, list(given)] = list(given.values())
        return list(np.flatnonzero((self._codec.rounded(row) != row) | (np.abs(row) >= EXACT_INTEGERS)))

    def explain(self, scores: Scores, call: Call[Any], tensor: Array, blame: Array) -> Work:
        """A fleet's `blame` has one more column, which says that the group is unknown."""

        def steps() -> Steps[Result]:
            parts, count = [], call.options.explain
            for part in self._parts(len(tensor)):
                sheet = Sheet.of(self._layout, inner := self._inner(tensor[part]), np.ones(inner.shape, bool))
                rows, columns, *estimates = yield from blame_cells(
                    self._guesser, sheet, blame[part, : self._width], count
                )
                own = [self._outer_cells(rows, columns, values, tensor[part]) for values in estimates]
                parts.append((rows + part.start, columns, *own))
            blamed = map(np.concatenate, zip(*parts, strict=True))
            scores.causes = self._codec.causes_at(call.rows, tensor, *blamed) if parts else []
            if len(rows := np.flatnonzero(blame[:, self._width :])):
                cells = rows, np.full(len(rows), self._width), np.full(len(rows), np.nan)
                pairs = zip(self._codec.causes_at(call.rows, tensor, *cells), scores.causes, strict=True)
                scores.causes = [(first + others)[:count] for first, others in pairs]
            for row, error in enumerate(scores.error or ()):
                if error:
                    scores.causes[row] = []
            return scores

        return _work(self._guessing, self._layout, steps())

    def _inner(self, tensor: Array) -> Array:
        return self._for_graphs(tensor)[:, : self._width]

    def _outer(self, inner: Array, originals: Array | None, choices: Array | None = None) -> Array:
        outer = self._from_graphs(inner[:, : self._width], originals, choices)
        return self._codec.rounded(outer) if self._is_scaled else outer

    def _outer_cells(self, rows: Array, columns: Array, values: Array, originals: Array) -> Array:
        if not self._is_scaled:
            return values
        inner = np.full((len(originals), self._width), np.nan)
        inner[rows, columns] = values
        return np.asarray(self._outer(inner, originals)[rows, columns])

    def _given(self, call: Call[Any]) -> dict[int, float]:
        names, given = {column.name: index for index, column in enumerate(self._columns)}, {}
        for name, cell in call.options.given:
            column = self._columns[index := names[require_name(name, names)]]
            if index in given:
                raise InvalidInput("it is given twice", column=column.name)
            given[index] = value = self._codec.read_cell(index, cell)
            if isinstance(column, CategoryColumn) and value == UNSEEN:
                raise InvalidInput(f"a given value must be one of {listing(column.categories)}", column=column.name)
            if np.isnan(value) and not column.has_missing:
                raise InvalidInput("it is given as missing, which it never was in training", column=column.name)
        return given

    def _parts(self, count: int) -> list[slice]:
        step = max(1, _VALUES_AT_ONCE // self._layout.width)
        return [slice(start, min(count, start + step)) for start in range(0, count, step)]

    def _noise(self, call: Call[Any], part: slice, attempt: int = 0) -> Array:
        """With a column to spare, for a fleet's group and for screening."""
        count, width = part.stop - part.start, self._layout.width + 1
        return noise_for(call.options.seed or 0, call.offset + part.start, count, width, attempt)


def _work(stage: Stage, layout: Layout, steps: Steps[Any]) -> Work:
    step = _go_on(stage, steps, [None])
    return step if isinstance(step, Work) else Work(stage, [Sheet(layout, 0).cells], lambda outputs: step)


def _go_on(stage: Stage, steps: Steps[Any], outputs: Sequence[Any]) -> Result | Work:
    try:
        asked = steps.send(outputs[0])
    except StopIteration as stop:
        result: Result | Work = stop.value
        return result
    wanted, inputs = asked if isinstance(asked, tuple) else (stage, [asked])
    return Work(wanted, inputs, partial(_go_on, stage, steps))
