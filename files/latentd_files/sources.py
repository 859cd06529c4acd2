"""DATA arguments to the files that they stand for."""

from __future__ import annotations

import fnmatch
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from latentd.errors import InvalidInput
from latentd_files.locations import locate
from latentd_files.pipes import Pipe, is_pipe
from latentd_files.stores import Location

log = logging.getLogger("latentd")

COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_TEXT_FORMATS = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}
_FORMATS = {"parquet": "parquet", "pq": "parquet", "xlsx": "xlsx", "xlsm": "xlsx", "npy": "npy", "npz": "npz"}
_FORMATS |= dict.fromkeys(("png", "jpg", "jpeg", "tif", "tiff", "bmp", "webp"), "image")
# Read when named, but in a folder they are more likely notes than data.
_ONLY_BY_NAME = {"txt": "csv", "tab": "csv", "dat": "csv", "data": "csv", "xls": "xlsx", "ods": "xlsx"}
_IDX = re.compile(r"([-.]idx\d?([-.]ubyte)?|-ubyte)(\.gz)?$")
_IDX_LABELS = re.compile(r"labels?[-.]idx1?|idx1")
_IMAGES_PER_SOURCE = 256
HEATMAP_SUFFIX = ".heatmap.png"


@dataclass(frozen=True)
class FileOptions:
    """What the user says about the files. None leaves it to the file."""

    decimal: str | None = None  # "point" or "comma"
    encoding: str | None = None
    header_row: int | None = None  # counted from 1; 0 for no header
    sheet: str | None = None
    format: str | None = None  # "csv" or "jsonl", for a pipe or a file whose name does not say

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidInput(f"--encoding {self.encoding} is unknown; try one such as utf-8 or cp1250") from None


UNSTATED = FileOptions()


@dataclass(frozen=True)
class Source:
    """One data file or, for images, a run of files that are one row each."""

    name: str
    format: str
    files: tuple[Location, ...]
    partitions: dict[str, str] = field(default_factory=dict)  # from Hive's key=value folders
    labels: tuple[str | None, ...] = ()  # the subfolder of each image
    options: FileOptions = UNSTATED

    @property
    def file(self) -> Location:
        return self.files[0]

    @property
    def is_stream(self) -> bool:
        """So it can be read only once, and each of its blocks holds the rows that had arrived."""
        return isinstance(self.file, Pipe)


def printable(path: str) -> str:
    """A file's name as text, with any bytes that are not UTF-8 as escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def compression_of(file: Location) -> str | None:
    return COMPRESSIONS.get(file.name.lower().rpartition(".")[2])


def format_of(file: Location, named: bool = False) -> str | None:
    name = file.name.lower()
    if name.endswith(HEATMAP_SUFFIX) and not named:
        return None
    if _IDX.search(name):
        return "idx" if named or not _IDX_LABELS.search(name) else None
    text_formats = _TEXT_FORMATS | (_ONLY_BY_NAME if named else {})
    if compression_of(file):
        return text_formats.get(name.split(".")[-2])
    return (_FORMATS | text_formats).get(name.rpartition(".")[2])


def find_sources(
    specs: Iterable[str], without: Sequence[Location] = (), options: FileOptions = UNSTATED
) -> list[Source]:
    """`without` are a job's own output folders, which may lie among its inputs."""
    return [
        replace(source, name=printable(source.name), options=options)
        for spec in specs
        for source in _sources_of(spec, without, options.format)
    ]


def _sources_of(spec: str, without: Sequence[Location], stated_format: str | None) -> list[Source]:
    root = locate(spec)
    if is_pipe(root.path):
        by_name = _TEXT_FORMATS.get(root.name.lower().rpartition(".")[2])
        return [Source(spec, by_name or stated_format or "csv", (Pipe(root.path),))]
    if root.is_file():
        kind = format_of(root, named=True) or stated_format
        if kind is None:
            raise InvalidInput(
                "its extension is not that of CSV, TSV, Parquet, JSON Lines, xlsx, .npy, .npz, IDX or an image",
                source=spec,
            )
        return [Source(spec, kind, (root,))]
    files, pattern = root.files_below(), list[str]()
    if not files and re.search(r"[*?[]", spec):
        root, pattern = _split_glob(root)
        files = root.files_below()
    found: list[tuple[Location, str, list[str]]] = []
    for file in files:
        parts = file.path.removeprefix(root.path).strip("/").split("/")
        # Folders such as Spark's _temporary hold no data, but cameras do name photographs _DSC0001.JPG.
        if parts[-1].startswith((".", "~$")) or any(part[:1] in "._" and "=" not in part for part in parts[:-1]):
            continue
        depth = _matched_depth(parts, pattern)
        if depth is not None and (kind := format_of(file, named=depth == len(parts))):
            found.append((type(file)(file.path.removeprefix("./")), kind, parts[:-1]))
    if outputs := tuple(f"{folder.resolved()}/" for folder in without if folder.resolved() != root.resolved()):
        found = [entry for entry in found if not entry[0].resolved().path.startswith(outputs)]
    if not found:
        raise InvalidInput("it holds no data files" if files and not pattern else "there is no such file", source=spec)
    return _grouped(spec, found)


def _split_glob(location: Location) -> tuple[Location, list[str]]:
    parts = location.path.rstrip("/").split("/")
    fixed = next(index for index, part in enumerate(parts) if re.search(r"[*?[]", part))
    return type(location)("/".join(parts[:fixed]) + "/" if fixed else "./"), parts[fixed:]


def _matched_depth(parts: Sequence[str], pattern: Sequence[str]) -> int | None:
    """How many leading parts the pattern matches: all for a file, fewer for a folder that holds it."""
    if not pattern:
        return 0
    skips = (
        range(len(parts) + 1)
        if pattern[0] == "**"
        else [1] * (bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]))
    )
    for skip in skips:
        if (rest := _matched_depth(parts[skip:], pattern[1:])) is not None:
            return skip + rest
    return None


def _grouped(spec: str, found: list[tuple[Location, str, list[str]]]) -> list[Source]:
    images = [(file, printable(folders[-1]) if folders else None) for file, kind, folders in found if kind == "image"]
    others = [entry for entry in found if entry[1] != "image"]
    if len(images) > len(others):
        if others:
            log.warning("%s: reading its %d images, and not its %d other data files", spec, len(images), len(others))
        runs = [images[start : start + _IMAGES_PER_SOURCE] for start in range(0, len(images), _IMAGES_PER_SOURCE)]
        return [
            Source(spec, "image", tuple(f for f, _ in run), labels=tuple(label for _, label in run)) for run in runs
        ]
    if images:
        log.warning("%s: reading its %d data files, and not its %d images", spec, len(others), len(images))
    # MNIST's files often lie beside their own unpacked copies.
    unpacked = {file.path for file, kind, _ in others if kind == "idx"}
    return [
        Source(file.path, kind, (file,), _partitions(folders))
        for file, kind, folders in others
        if not (file.path.endswith(".gz") and file.path.removesuffix(".gz") in unpacked)
    ]


def _partitions(folders: list[str]) -> dict[str, str]:
    pairs = (printable(folder).split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}
