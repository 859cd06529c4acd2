"""What OUT may be."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

from latentd.errors import InvalidInput
from latentd_files.locations import locate
from latentd_files.pipes import Pipe, is_pipe
from latentd_files.sources import Source
from latentd_files.stores import Location

_PIPED_FORMATS = ("csv", "jsonl")


def is_folder(out: str) -> bool:
    return out.endswith(("/", os.sep))


def output_file(
    out: str, extensions: Collection[str], inputs: Iterable[Source], piped: str | None = None, option: str = "--out"
) -> tuple[Location, str]:
    """The file and its format, once it is sure that writing it destroys nothing. `piped` is `--format`."""
    location, extension = locate(out), out.rpartition(".")[2].lower()
    if is_pipe(location.path):
        extension = extension if extension in _PIPED_FORMATS else piped or "csv"
        if extension not in extensions:
            raise InvalidInput(f"a pipe carries CSV or JSON Lines, and this is neither; give {option} a file")
        return Pipe(location.path), extension
    if extension not in extensions:
        choices = ", ".join(f".{known}" for known in extensions)
        raise InvalidInput(f"{option} must end in {choices}; got {out!r}")
    if location.is_file():
        real = location.resolved()
        if any(file.resolved().path == real.path for source in inputs for file in source.files):
            raise InvalidInput(f"{out} is one of the inputs, so it won't be replaced")
    elif location.is_folder():
        raise InvalidInput(f"{out} is a folder")
    location.check_writable()
    return location, extension
