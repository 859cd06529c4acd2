"""A job's inputs must stay as they were, or its output would be that of no version of them."""

from __future__ import annotations

from collections.abc import Sequence

from latentd.errors import InvalidInput
from latentd_files.sources import Source, compression_of
from latentd_files.stores import Disk, Location

_EDGE_BYTES = 4096


class Inputs:
    """An image is read in one go, and a log on disk may grow."""

    def __init__(self, sources: Sequence[Source]) -> None:
        watched = [source for source in sources if source.format != "image" and not source.is_stream]
        self._before = [(source, source.file.stamp()) for source in watched]
        self._edges = {
            source.file: _edges(source.file, stamp.size) for source, stamp in self._before if _is_log(source)
        }

    def check_unchanged(self) -> None:
        for source, before in self._before:
            file = source.file
            now = file.stamp() if file.is_file() else None
            has_grown = now and now.size > before.size and file in self._edges
            if now != before and not (has_grown and _edges(file, before.size) == self._edges[file]):
                raise InvalidInput("it changed while the job was reading it; run the job again", source=source.name)


def _is_log(source: Source) -> bool:
    return source.format in ("csv", "jsonl") and isinstance(source.file, Disk) and not compression_of(source.file)


def _edges(location: Location, size: int) -> int:
    """Stands for the first and the last of the file's first `size` bytes."""
    with location.open() as file:
        start = file.read(min(size, _EDGE_BYTES))
        file.seek(size - len(start))
        return hash((start, file.read(len(start))))
