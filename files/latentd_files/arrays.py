"""Readers for .npy, .npz and IDX. They stream, so memory does not depend on the file's size."""

from __future__ import annotations

import gzip
import io
import math
import struct
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from latentd.errors import InvalidInput
from latentd.packing import pack, pack_column
from latentd.rows import Array
from latentd.values import listing
from latentd_files.blocks import BLOCK_BYTES, BLOCK_ROWS, Block, ReadPlan
from latentd_files.sources import Source
from latentd_files.stores import Location

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_BLOCKS_PER_SPAN = 16
_LARGEST_ROW = 2**30


@dataclass
class _Stored:
    """An array whose values come next in a file."""

    file: IO[bytes]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        self.row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        if not self.shape or not 0 < self.row_bytes <= _LARGEST_ROW:
            raise InvalidInput(f"expected an array of rows of up to 1 GiB each, got the shape {list(self.shape)}")
        self.block_rows = max(1, min(BLOCK_ROWS, BLOCK_BYTES // self.row_bytes))

    def take(self, count: int) -> Array:
        data = self.file.read(count * self.row_bytes)
        if len(data) < count * self.row_bytes:
            raise InvalidInput("the file is cut short: it ends before its last row")
        array = np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])
        return array.astype(self.dtype.newbyteorder("="), copy=False)


def _blocks(source: Source, values: _Stored, labels: _Stored | None, span: range | None = None) -> Iterator[Block]:
    span = range(values.shape[0]) if span is None else span
    if labels and (labels.shape[0], math.prod(labels.shape[1:])) != (values.shape[0], 1):
        raise InvalidInput(f"it has {values.shape[0]} rows, but labels of the shape {list(labels.shape)}")
    for start in span[:: values.block_rows] or [span.start]:
        count = min(values.block_rows, span.stop - start)
        array = values.take(count)
        rows = pack(array[:, None] if array.ndim == 1 and not array.dtype.names else array)
        given = pack_column(labels.take(count).reshape(count)) if labels else None
        yield Block(source.name, start, rows, (start + count - span.start) / max(len(span), 1), labels=given)


def _open_npy(file: IO[bytes]) -> _Stored:
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, column_major, dtype = read_header(file)
    except (ValueError, tokenize.TokenError):
        raise InvalidInput("it is damaged, or not a NumPy file") from None
    if dtype.hasobject:
        raise InvalidInput("it holds pickled objects, which are unsafe to load; save an array of numbers")
    if column_major and len(shape) > 1:  # as DataFrame.to_numpy() gives; its rows are scattered over the file
        transposed = _Stored(file, dtype, (math.prod(shape),)).take(math.prod(shape)).reshape(shape[::-1])
        return _Stored(io.BytesIO(transposed.T.tobytes()), transposed.dtype, shape)
    return _Stored(file, dtype, shape)


def spans(source: Source) -> list[range]:
    with source.file.open() as file:
        stored = _open_npy(file)
    count, step = stored.shape[0], stored.block_rows * _BLOCKS_PER_SPAN
    return [range(start, min(start + step, count)) for start in range(0, count or 1, step)]


def read_span(source: Source, plan: ReadPlan, span: range | None) -> Iterator[Block]:
    with source.file.open() as file:
        stored = _open_npy(file)
        if span:
            stored.file.seek(span.start * stored.row_bytes, io.SEEK_CUR)
        yield from _blocks(source, stored, None, span)


def read_npz(source: Source, plan: ReadPlan) -> Iterator[Block]:
    with source.file.open() as file, zipfile.ZipFile(file) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        values = members.get("X") or members.get("x") or (archive.namelist()[0] if len(members) == 1 else None)
        if values is None:
            raise InvalidInput(f"expected an array named X, and labels in y, but it holds {listing(members)}")
        labels = members.get("y") or members.get("Y")
        yield from _blocks(source, _open_npy(archive.open(values)), _open_npy(archive.open(labels)) if labels else None)


def read_idx(source: Source, plan: ReadPlan) -> Iterator[Block]:
    stem = source.file.name.removesuffix(".gz")
    twin = stem.replace("images", "labels").replace("idx3", "idx1")
    beside = [source.file.parent / (twin + ending) for ending in ("", ".gz") if twin != stem]
    labels = next((file for file in beside if file.is_file()), None)
    with ExitStack() as files:
        yield from _blocks(source, _open_idx(source.file, files), _open_idx(labels, files) if labels else None)


def _open_idx(location: Location, files: ExitStack) -> _Stored:
    file: Any = files.enter_context(location.open())
    if location.name.lower().endswith(".gz"):
        file = gzip.GzipFile(fileobj=file)
    try:
        zeros, code, axes = struct.unpack(">HBB", file.read(4))
        if not zeros and code in _IDX_TYPES:
            return _Stored(file, np.dtype(_IDX_TYPES[code]), struct.unpack(f">{axes}I", file.read(4 * axes)))
    except struct.error:
        pass
    raise InvalidInput("it is damaged, or not an IDX file", source=str(location))
