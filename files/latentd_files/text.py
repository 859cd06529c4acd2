"""A stream's bytes as runs of whole lines."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from latentd.errors import InvalidInput
from latentd_files.blocks import BLOCK_BYTES
from latentd_files.sources import Source, compression_of

LONGEST_ROW = 2**24
_ASCII = bytes(range(128))
_OURS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_OTHER_SCRIPTS = ["cp932", "gb18030", "cp949", "cp1251", "cp1253"]  # too alike to choose among, so they are refused


def runs_of_lines(source: Source) -> Iterator[tuple[str, float]]:
    """Each ends with a line end, and comes with the share of the file that is then read."""
    size, compression, rest = source.file.stamp().size, compression_of(source.file), ""
    with source.file.open() as file:
        stream = pa.input_stream(file, compression) if compression else file
        data = _read(stream)
        encoding = codecs.lookup(source.options.encoding or _encoding_of(data)).name
        decoder = codecs.getincrementaldecoder("utf-8-sig" if encoding == "utf-8" else encoding)()
        while data or rest:
            try:
                text = rest + (decoder.decode(data) if data else decoder.decode(b"", final=True) + "\n")
            except UnicodeError:
                raise InvalidInput(f"some of its bytes are not {encoding}; name its encoding with --encoding") from None
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
            if len(rest := text[end:]) > LONGEST_ROW:
                raise InvalidInput(f"it has a line of over {LONGEST_ROW:,} characters, which is the limit")
            if end:
                yield text[:end], min(file.tell() / size, 1) if size else 0
            data = data and _read(stream)


def _read(stream: Any) -> bytes:
    """Up to a line end where that costs no wait, which saves copying each run twice."""
    data: bytes = stream.read(BLOCK_BYTES // 4)
    return data + stream.readline(2**16) if isinstance(stream, io.BufferedReader) else data


def _encoding_of(head: bytes) -> str:
    """By its first characters beyond ASCII, so that a stray byte further on can't change how they are read."""
    start = 0 if head[:4].count(0) == 2 else None if head.isascii() else len(head) - len(head.lstrip(_ASCII))
    if start is None:
        return "utf-8"
    import chardet

    sample = head[max(start - 20, 0) : start + 2000].partition(bytes(4))[0]
    others = _OTHER_SCRIPTS if re.search(rb"[\x80-\xff]{4}", sample) else []  # no Latin word has such a run
    found = chardet.detect(sample, include_encodings=_OURS + others, compat_names=False)["encoding"]
    if found in others:
        raise InvalidInput(f"it is not UTF-8; name its encoding with --encoding, perhaps {found}")
    return found or "utf-8"
