"""Any source to blocks of rows."""

from __future__ import annotations

import logging
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

import pyarrow as pa

from latentd.errors import InvalidInput
from latentd_files import arrays, parquet
from latentd_files.blocks import Block, ReadPlan, Skipped
from latentd_files.sources import Source

log = logging.getLogger("latentd")

_DAMAGE = (pa.ArrowException, zipfile.BadZipFile, zlib.error, EOFError, UnicodeError)
# Arrow reports bad compressed data as it does a failing disk.
_DAMAGE_WORDS = ("zlib", "compress", "thrift", "parquet", "corrupt", "magic", "gzip")

# Their libraries are slow to import, so each waits for its first file.
_LINE_BY_LINE = {"csv": "delimited", "jsonl": "records", "xlsx": "workbooks"}
_WHOLE: dict[str, Callable[[Source, ReadPlan], Iterator[Block]]] = {
    "npz": arrays.read_npz,
    "idx": arrays.read_idx,
    "image": lambda source, _: import_module("latentd_files.pages").read(source),
}
_SPLITTABLE = {"parquet": parquet, "npy": arrays}


def read_blocks(source: Source, plan: ReadPlan, span: range | None = None) -> Iterator[Block]:
    """The source's rows in order, or those of one of its `spans`. An empty source gives one empty block."""
    with _naming(source):
        if source.format in _SPLITTABLE:
            yield from _SPLITTABLE[source.format].read_span(source, plan, span)
        elif source.format in _WHOLE:
            yield from _WHOLE[source.format](source, plan)
        else:
            reader, skipped = import_module(f"latentd_files.{_LINE_BY_LINE[source.format]}"), Skipped()
            yield from reader.read(source, plan, skipped)
            if skipped.total():
                log.warning("%s: skipped %s", source.name, skipped)


def spans(source: Source) -> list[range] | None:
    """Runs of rows that can be read on their own; None if the source can only be read from its start."""
    with _naming(source):
        found: list[range] | None = _SPLITTABLE[source.format].spans(source) if source.format in _SPLITTABLE else None
        return found


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise error.moved(0, error.source or source.name) from None
    except (*_DAMAGE, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        if isinstance(error, UnicodeError) or "UTF8" in reason:
            raise InvalidInput("its text encoding can't be read; save it as UTF-8", source=source.name) from None
        if isinstance(error, _DAMAGE) or any(word in reason.lower() for word in _DAMAGE_WORDS):
            raise InvalidInput(f"it is damaged, or not {source.format} at all: {reason}", source=source.name) from None
        raise
