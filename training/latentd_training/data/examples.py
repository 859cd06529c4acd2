"""Reading the normal rows, and keeping a seeded sample of blocks where there are too many."""

from __future__ import annotations

import heapq
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from latentd.errors import InvalidInput
from latentd.numerals import Marks, agreed
from latentd.rows import Array, Rows, Table, concatenate, layout_of, take
from latentd.values import label_key, listing, name_key, require_name
from latentd_files.blocks import Block
from latentd_files.labels import Distinct
from latentd_files.scanning import scan
from latentd_runtime.kinds.table.columns import NumberCodec
from latentd_runtime.kinds.table.schema import NumberColumn
from latentd_training.settings import Settings

log = logging.getLogger("latentd")

MOST_ROWS = 1_000_000
MOST_TABLE_VALUES = 30_000_000
MOST_IMAGE_BYTES = 2**30
MOST_CLASSES = 256
_CHUNKS_IN_A_SAMPLE = 256


@dataclass
class Examples:
    rows: Rows
    labels: Array  # an index into `classes` for each row, or -1
    classes: list[str]
    weights: Array | None
    rows_read: int
    _sources: list[str]
    _origins: Array  # each row's source and number
    marks: dict[str, Marks] = field(default_factory=dict)  # how the files write each column's numbers

    def without(self, errors: Mapping[int, InvalidInput]) -> Examples:
        """Less these bad rows."""
        _report_skipped(len(errors), self.place(errors[min(errors)]))
        return self.only(np.delete(np.arange(len(self.rows)), list(errors)))

    def only(self, good: Array) -> Examples:
        weights = None if self.weights is None else self.weights[good]
        rows, labels, origins = take(self.rows, good), self.labels[good], self._origins[good]
        return replace(self, rows=rows, labels=labels, weights=weights, _origins=origins)

    def place(self, error: InvalidInput) -> InvalidInput:
        """An error about one of these rows, with its file and its number there."""
        source, row = self._origins[error.row or 0].tolist()
        return InvalidInput(
            error.problem, None if error.row is None else row, error.column, self._sources[source] or None
        )


@dataclass(order=True)
class _Chunk:
    priority: float
    position: int
    rows: Rows = field(compare=False)
    facts: Array = field(compare=False)  # for each row: source, number, label, weight


def collect(blocks: Iterable[Block], settings: Settings, remembered: bool, most_rows: int | None = None) -> Examples:
    generator = np.random.default_rng(settings.seed)
    labels, sources = _Labels(settings, remembered), dict[str, int]()
    kept: list[_Chunk] = []
    first: Rows | None = None
    read = held = unused = 0
    marks: defaultdict[str, set[Marks]] = defaultdict(set)

    def taken(block: Block, given: Distinct | None) -> tuple[Block, Rows, tuple[Array, Array], Array]:
        nonlocal first
        first = block.rows[:0] if first is None else first
        for name, used in block.marks.items():
            marks[name_key(name)].add(used)
        return block, _aligned(block.rows, first), labels.of(given, len(block.rows)), _weights(block, settings)

    filled = (block for block in (_good_parts(blocks) if settings.skips_bad_rows else blocks) if len(block.rows))
    for block, rows, (label, wanted), weight in scan(taken, filled, settings.label_column, not remembered):
        cap, chosen = min(_cap_for(rows), most_rows or MOST_ROWS), np.flatnonzero(wanted & (weight > 0))
        unused += int((~wanted & (label >= 0)).sum())
        source, step = sources.setdefault(block.source, len(sources)), max(1, cap // _CHUNKS_IN_A_SAMPLE)
        for indexes in (chosen[start : start + step] for start in range(0, len(chosen), step)):
            priority, read = generator.random(), read + len(indexes)
            if held + len(indexes) <= cap or priority > kept[0].priority:
                facts = np.stack(
                    [np.full(len(indexes), source), block.first_row + indexes, label[indexes], weight[indexes]], 1
                )
                heapq.heappush(kept, _Chunk(priority, read, take(rows, indexes), facts))
                held += len(indexes)
            while held > cap:
                held -= len(heapq.heappop(kept).rows)
    labels.check()
    if not kept:
        raise InvalidInput("the data has no rows to train on")
    if unused:
        hint = "; to learn from anomalies too, give them to --feedback" * (
            isinstance(first, Table) or getattr(first, "ndim", 0) == 2
        )
        log.warning("--normal leaves %s labelled rows unused%s", f"{unused:,}", hint)
    if held < read:
        log.warning("training on a seeded sample of blocks: %s of the %s rows", f"{held:,}", f"{read:,}")
    kept.sort(key=lambda chunk: chunk.position)
    facts = np.concatenate([chunk.facts for chunk in kept])
    classes, label = labels.renumbered(facts[:, 2].astype(np.int64))
    weights = facts[:, 3] / facts[:, 3].max() if settings.weight_column else None
    rows = concatenate([chunk.rows for chunk in kept])
    written = {name: agreed(marks[name_key(name)]) for name in getattr(rows, "columns", ()) if name_key(name) in marks}
    return Examples(rows, label, classes, weights, read, list(sources), facts[:, :2].astype(np.int64), written)


def _good_parts(blocks: Iterable[Block]) -> Iterator[Block]:
    """The runs of rows between those that could not be read."""
    count, first = 0, None
    for block in blocks:
        bad, whole = sorted(block.errors), replace(block, errors={})
        if bad:
            count, first = count + len(bad), first or block.errors[bad[0]]
            first = first if first.source else first.moved(block.first_row, block.source)
        yield from (whole[before + 1 : after] for before, after in pairwise([-1, *bad, len(block.rows)]))
    if first:
        _report_skipped(count, first)


def _report_skipped(count: int, first: InvalidInput) -> None:
    log.warning("skipped %s bad %s: %s", f"{count:,}", "row" if count == 1 else "rows; the first", first)


def _cap_for(rows: Rows) -> int:
    if isinstance(rows, Table):
        return MOST_TABLE_VALUES // max(1, len(rows.columns))
    assert isinstance(rows, np.ndarray)
    if not rows.size:
        raise InvalidInput("the rows have no columns")
    return max(1, MOST_IMAGE_BYTES // rows[:1].nbytes if rows.ndim > 2 else MOST_TABLE_VALUES // rows[:1].size)


def _aligned(rows: Rows, first: Rows) -> Rows:
    if isinstance(rows, Table) and isinstance(first, Table):
        matched = {name: require_name(name, rows.columns) for name in first.columns}
        for name in rows.columns.keys() - matched.values():
            raise InvalidInput("the rows before these have no such column; leave it out with --ignore", column=name)
        return Table({name: rows.columns[match] for name, match in matched.items()}, len(rows))
    if not (isinstance(rows, np.ndarray) and isinstance(first, np.ndarray) and rows.shape[1:] == first.shape[1:]):
        raise InvalidInput("its rows have another shape than those before it")
    if rows.ndim > 2 and layout_of(rows) != layout_of(first):
        raise InvalidInput(f"its pixels are {rows.dtype}, but those before it are {first.dtype}")
    return rows


def _weights(block: Block, settings: Settings) -> Array:
    if not settings.weight_column:
        return np.ones(len(block.rows))
    codec = NumberCodec(NumberColumn(settings.weight_column, 0, 1, 0, 0), ())
    weights = np.asarray(codec.read(block.column(settings.weight_column)), np.float64)
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1].tolist():
        raise InvalidInput("a weight must be a number, and 0 or more", row, settings.weight_column)
    return weights


class _Labels:
    """Numbers the labels across blocks, and picks the normal rows."""

    def __init__(self, settings: Settings, remembered: bool) -> None:
        self._settings = settings
        self._remembered = remembered  # from an earlier model, whose labels new data need not have
        self._numbers: dict[str, int] = {}
        self._texts: list[str] = []
        self._has_blanks = self._lacks_labels = False

    def of(self, labels: Distinct | None, count: int) -> tuple[Array, Array]:
        """Each row's label number, and whether to train on it."""
        normal = self._settings.normal
        if labels is None:
            if normal and not self._remembered:
                raise InvalidInput("--normal needs labels: name a --label-column, or put images in subfolders")
            self._lacks_labels = True
            return np.full(count, -1), np.ones(count, bool)
        self._has_blanks |= bool((labels.codes < 0).any())
        return self._numbered(labels)[labels.codes], labels.among(normal) if normal else np.ones(count, bool)

    def _numbered(self, labels: Distinct) -> Array:
        normal = set(map(label_key, self._settings.normal))
        for key, text in zip(labels.keys, labels.texts, strict=True):
            if key not in self._numbers and (len(self._texts) <= MOST_CLASSES or key in normal):
                self._numbers[key] = len(self._texts)
                self._texts.append(text)
        return np.array([self._numbers.get(key, -1) for key in labels.keys] + [-1])

    def check(self) -> None:
        normal = self._settings.normal
        if normal and self._lacks_labels:
            log.warning("the earlier model had labels; where this data has none, every row counts as normal")
        absent = [label for label in normal if label_key(label) not in (*self._numbers, *[None] * self._has_blanks)]
        if self._texts and absent and (len(absent) == len(normal) or not self._remembered):
            raise InvalidInput(f"no row has the label {listing(absent)}; the labels are {listing(self._texts)}")
        if not normal and len(self._texts) == 1 and self._has_blanks and self._settings.label_column:
            raise InvalidInput(
                f"some rows have the label {listing(self._texts)} and the others have none. "
                "Say which is normal with --normal, where '' stands for none, or name both to learn both"
            )
        if not normal and len(self._texts) == 2:
            raise InvalidInput(
                f"the data has two labels, {listing(self._texts)}, and one may mark anomalies. "
                "Say which is normal with --normal, or name both to learn both"
            )

    def renumbered(self, labels: Array) -> tuple[list[str], Array]:
        """The classes that were kept, in order, and each row's index into them."""
        if len(self._texts) > MOST_CLASSES and not self._settings.normal:
            log.warning("there are over %d different labels, so they are not used as classes", MOST_CLASSES)
            return [], np.full(len(labels), -1)
        used = sorted(np.unique(labels[labels >= 0]).tolist(), key=lambda number: _in_order(self._texts[number]))
        indexes = np.full(len(self._texts) + 1, -1)
        indexes[used] = np.arange(len(used))
        return [self._texts[number] for number in used], indexes[labels]


def _in_order(label: str) -> tuple[int, str]:
    return len(label) if label.isdecimal() else 1000, label
