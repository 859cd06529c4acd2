"""What each series remembers between calls, as one record of a fixed size, and then its open incidents."""

from __future__ import annotations

import functools
import hashlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import msgspec
import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.kinds.series.incidents import MOST_OPEN, Opened
from latentd_runtime.kinds.series.layout import BLAMES, TERMS
from latentd_runtime.kinds.series.learned import Learned, Reading
from latentd_runtime.kinds.series.schema import SeriesSchema
from latentd_runtime.kinds.series.times import MOST_TICKS, NEVER
from latentd_runtime.kinds.table.schema import CategoryColumn, ColumnSchema

RANKED_ROWS = 1024
PRESENT_ROWS = 32
BLOCK_ROWS, BLOCKS = 128, 50

# What the record is about, the model that wrote it, and that model's window.
_HEADER = struct.Struct("<8s8sQ")
_LAYOUT_VERSION = 1
_MOST_ROWS, _MOST_VALUE = 2**53, 1e12
_INCIDENTS = msgspec.msgpack.Decoder(list[Opened])
_DAMAGED = "the state is damaged, or is not one that latentd wrote"


def record_type(window: int, readings: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("header", f"V{_HEADER.size}"),
            ("clock", "<i8", 3),  # see `order.follow`
            ("seen", "<i8"),  # rows in all
            ("known", "<i8"),  # rows since the last gap
            ("learned", "<i8"),  # rows that the baseline rests on
            ("ranked", "<i8"),  # rows that this model has scored
            ("last_change", "<i8"),  # the last row at which the change terms were unheard of
            ("runs", "<i8", readings),  # rows for which each reading has stayed the same
            ("latest", "<f8", readings),
            ("totals", "<f8", readings),
            ("centre", "<f8", readings),
            ("scale", "<f8", readings),
            ("sums", "<f8", (5, readings)),  # see `baselines`
            ("clocks", "<i4", window),
            ("values", "<f4", (window, readings)),  # in the group's own scale, with gaps filled
            ("carried", "<f4", readings),  # the last value that was not missing
            ("surprises", "<f4", RANKED_ROWS),
            ("present", "<f4", PRESENT_ROWS),  # the sum of those terms
            ("highest", "<f4", (BLOCKS, len(TERMS) + min(readings, BLAMES))),  # in each block; the last is not full
        ]
    )


class Pasts:
    """Reads, checks and writes the records of a call's groups."""

    def __init__(self, schema: SeriesSchema, learned: Learned, graph: bytes) -> None:
        self._learned, self._window = learned, schema.window
        self._readings = len(learned.readings)
        self.type = record_type(schema.window, self._readings)
        # A retrained model takes a state over if it follows the same readings in the same kind of time.
        columns = schema.with_totals.columns
        names = [_name_of(reading, columns[reading.column]) for reading in learned.readings]
        self._subject = _digest(
            msgspec.json.encode([_LAYOUT_VERSION, names, schema.time.has_dates, bool(schema.group)])
        )
        self._header = _HEADER.pack(self._subject, _digest(graph), schema.window)
        self._blank = np.zeros(1, self.type)
        self._blank["header"], self._blank["clock"] = self._header, NEVER
        self._blank["latest"] = self._blank["totals"] = np.nan
        self._blank["centre"], self._blank["scale"] = learned.fleet.centres, learned.fleet.scales
        self._blank["last_change"], self._blank["surprises"] = -RANKED_ROWS, -1
        self._origins, self._moves = np.array(learned.fleet.centres), np.array([r.move for r in learned.readings])

    def read(self, keys: Sequence[str], stored: Mapping[str, bytes]) -> tuple[Array, dict[int, list[Opened]]]:
        size = self.type.itemsize
        memory, incidents = bytearray(len(keys) * size), {}
        for index, key in enumerate(keys):
            past = stored.get(key)
            if past is None:
                past = self._fresh(key).tobytes()
            elif not past.startswith(self._header):
                past = self._taken_over(key, past)
            if len(past) < size:
                raise InvalidInput(_DAMAGED)
            memory[index * size : (index + 1) * size] = memoryview(past)[:size]
            if len(past) > size:
                incidents[index] = _read_incidents(past[size:])
        records = np.frombuffer(memory, self.type)
        _check(records)
        return records, incidents

    def write(self, keys: Sequence[str], records: Array, incidents: Mapping[int, list[Opened]]) -> dict[str, bytes]:
        memory, size = records.view(np.uint8).data, self.type.itemsize
        return {
            key: bytes(memory[index * size : (index + 1) * size])
            + (msgspec.msgpack.encode(opened) if (opened := incidents.get(index)) else b"")
            for index, key in enumerate(keys)
        }

    def _fresh(self, key: str) -> Array:
        baseline = self._learned.baselines.get(key)
        if baseline is None:
            return self._blank
        record, rows = self._blank.copy(), baseline.rows
        record["learned"], record["centre"], record["scale"] = rows, baseline.centres, baseline.scales
        if rows < self._learned.learning_rows:
            mean, scale = record["centre"][0] - self._origins, record["scale"][0]
            record["sums"] = rows * np.stack([mean * 0 + 1, mean, mean**2 + scale**2, scale * self._moves, mean * 0])
        return record

    def _taken_over(self, key: str, past: bytes) -> bytes:
        """The rows and incidents stay. What the other model made of them says nothing about this one's scores."""
        if len(past) < _HEADER.size:
            raise InvalidInput(_DAMAGED)
        subject, _, window = _HEADER.unpack_from(past)
        if subject != self._subject:
            raise InvalidInput("the state is from a model of other columns, so this one can't use it: start without it")
        if window > RANKED_ROWS or len(past) < (old_type := record_type(window, self._readings)).itemsize or not window:
            raise InvalidInput(_DAMAGED)
        old, new, kept = np.frombuffer(past, old_type, 1), self._fresh(key).copy(), min(window, self._window)
        _check(old)
        for name in ("clock", "seen", "last_change", "runs", "latest", "totals"):
            new[name] = old[name]
        if not new["learned"] and old["learned"] >= self._learned.learning_rows:
            new["learned"], new["centre"], new["scale"] = old["learned"], old["centre"], old["scale"]
        if new["learned"]:
            stretch, shift = old["scale"] / new["scale"], (old["centre"] - new["centre"]) / new["scale"]
            new["values"][0, -kept:] = (old["values"][0, -kept:] * stretch + shift).clip(-1e6, 1e6)
            new["carried"] = (old["carried"] * stretch + shift).clip(-1e6, 1e6)
            new["clocks"][0, -kept:], new["known"] = old["clocks"][0, -kept:], np.minimum(old["known"], kept)
        return new.tobytes() + past[old_type.itemsize :]


def _name_of(reading: Reading, column: ColumnSchema) -> tuple[str, str, bool]:
    category = column.categories[reading.category or 0] if isinstance(column, CategoryColumn) else ""
    return column.name, category, bool(reading.total)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


def _read_incidents(content: bytes) -> list[Opened]:
    try:
        incidents = _INCIDENTS.decode(content)
    except (msgspec.DecodeError, ValueError):
        raise InvalidInput(_DAMAGED) from None
    if len(incidents) > MOST_OPEN:
        raise InvalidInput(_DAMAGED)
    return incidents


@functools.lru_cache(maxsize=16)
def _bounds(record: np.dtype[np.void]) -> tuple[np.dtype[np.void], Array, Array]:
    """The record as three runs of numbers, and the least and most that each integer may be."""
    at = {name: field[1] for name, field in (record.fields or {}).items()}
    integers, readings = (at["latest"] - at["clock"]) // 8, record["runs"].shape
    formats = (
        ("<i8", integers),
        ("<f8", (at["clocks"] - at["centre"]) // 8),
        ("<f4", (record.itemsize - at["values"]) // 4),
    )
    offsets = [at["clock"], at["centre"], at["values"]]
    runs = np.dtype({"names": ["integers", "doubles", "floats"], "formats": list(formats), "offsets": offsets})
    least = np.r_[[NEVER] * 3, [0] * 4, -RANKED_ROWS, np.zeros(readings, int)]
    return runs, least, np.r_[[MOST_TICKS] * 3, [_MOST_ROWS] * (integers - 3)]


def _check(records: Array) -> None:
    runs, least, most = _bounds(records.dtype)
    numbers = records.view(runs)
    integers, floats = numbers["integers"], numbers["floats"]
    if (
        np.count_nonzero((integers < least) | (integers > most))
        or np.count_nonzero(np.isfinite(numbers["doubles"])) < numbers["doubles"].size
        or np.count_nonzero(records["scale"] <= 0)
        or not -_MOST_VALUE < floats.min(initial=0) <= floats.max(initial=0) < _MOST_VALUE
    ):
        raise InvalidInput(_DAMAGED)


@contextmanager
def borrowed(records: Array, groups: Array) -> Iterator[Array]:
    """Those groups' records, to change."""
    if groups[-1] - groups[0] == len(groups) - 1:
        yield records[groups[0] : groups[-1] + 1]
        return
    memory = records.view(np.uint8).reshape(len(records), -1)
    copy = memory[groups]
    yield copy.view(records.dtype)[:, 0]
    memory[groups] = copy
