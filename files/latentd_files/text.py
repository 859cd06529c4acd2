"""A text file's bytes, unpacked and in UTF-8."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import charset_normalizer
import pyarrow as pa

from latentd.errors import InvalidInput
from latentd_files.sources import compression_of
from latentd_files.stores import Location

_HEAD_BYTES = 2**20
# What Excel and Windows save. Guessing among more code pages would misread categories without a word.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class TextFile(NamedTuple):
    stream: Any  # of UTF-8, from the start, without a byte-order mark
    head: str
    head_is_all: bool
    progress: Callable[[], float]


@contextmanager
def open_text(location: Location) -> Iterator[TextFile]:
    size, compression = location.stamp().size, compression_of(location)
    with location.open() as file:
        head = pa.input_stream(file, compression).read(_HEAD_BYTES)
    whole = len(head) < _HEAD_BYTES
    if not whole:  # end between two characters
        head = head[
            : max(head.rfind(b"\n"), head.rfind(b"\r")) // 2 * 2 if b"\0" in head else head.rfind(b"\n") + 1 or None
        ]
    text = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if text is None:
        raise InvalidInput("it is not text, or its encoding can't be read; save it as UTF-8")
    with location.open() as file:
        stream = pa.input_stream(file, compression)
        if text.encoding != "utf_8":
            stream = pa.transcoding_input_stream(stream, text.encoding, "utf-8")
        elif text.bom:
            stream.read(3)
        yield TextFile(stream, str(text), whole, lambda: 1.0 if file.closed else file.tell() / max(size, 1))
