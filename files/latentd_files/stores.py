"""A file or folder, on disk or in an object store."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from latentd.errors import InvalidInput


class Stamp(NamedTuple):
    """Changes whenever the file does."""

    size: int
    modified_ns: int


@dataclass(frozen=True, order=True)
class Location(ABC):
    path: str

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> Self:
        return type(self)(posixpath.join(self.path, name))

    @property
    def name(self) -> str:
        return posixpath.basename(posixpath.abspath(self.path))

    @property
    def parent(self) -> Self:
        return type(self)(posixpath.dirname(self.path.rstrip("/")) or ".")

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, content: bytes) -> None:
        with self.replacing() as file:
            file.write(content)

    def resolved(self) -> Self:
        """The one spelling of this location."""
        return self

    def check_writable(self) -> None:  # noqa: B027
        """Refuse now, if it is plain that writing here would fail later."""

    def is_folder(self) -> bool:
        return bool(self.entries())

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def entries(self) -> list[Self]:
        """What a folder holds; nothing if there is no such folder."""

    @abstractmethod
    def files_below(self) -> list[Self]: ...

    @abstractmethod
    def stamp(self) -> Stamp: ...

    @abstractmethod
    def open(self) -> BinaryIO: ...

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def replacing(self) -> AbstractContextManager[BinaryIO]:
        """A file to write, which takes this name only if the block ends without an error."""

    @abstractmethod
    def replace_folder(self, contents: Mapping[str, bytes]) -> None: ...


class Disk(Location):
    """Its path has forward slashes on Windows too."""

    def __init__(self, path: str) -> None:
        super().__init__(path.replace(os.sep, "/"))

    @property
    def name(self) -> str:
        return os.path.basename(os.path.abspath(self.path))  # noqa: PTH100, PTH119  (Path would keep "..")

    @property
    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.path.rstrip("/")) or ".")  # noqa: PTH120

    def resolved(self) -> Self:
        real = os.path.realpath(self.path)
        if sys.platform == "linux" and (given := Path(self.path)).exists():
            leads_there = Path(real).exists() and given.samefile(real)
            real = real if leads_there else str(_within_another_root(given.absolute()))
        return type(self)(real)

    def check_writable(self) -> None:
        target = Path(self.resolved().path)
        holder = next(folder for folder in target.parents if folder.exists())
        if not holder.is_dir() or not os.access(holder, os.W_OK):
            raise InvalidInput(f"{self} can't be written: {holder} is not a folder that you may write to")

    def is_file(self) -> bool:
        return Path(self.path).is_file()

    def is_folder(self) -> bool:
        return Path(self.path).is_dir()

    def entries(self) -> list[Self]:
        try:
            return [self / entry.name for entry in sorted(Path(self.path).iterdir())]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files_below(self) -> list[Self]:
        found, visited = [], set()
        for folder, subfolders, names in os.walk(self.path, followlinks=True, onerror=_refuse_unreadable):
            if (real := os.path.realpath(folder)) in visited:  # a link that leads in a circle
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            found += [type(self)(folder) / name for name in names]
        return sorted(found)

    def stamp(self) -> Stamp:
        status = Path(self.path).stat()
        return Stamp(status.st_size, status.st_mtime_ns)

    def open(self) -> BinaryIO:
        try:
            return Path(self.path).open("rb")
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InvalidInput(f"it can't be read: {error.strerror}", source=self.path) from None

    def remove(self) -> None:
        Path(self.path).unlink(missing_ok=True)

    @contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        target = Path(self.resolved().path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = _hidden_sibling(target, "partial")
        try:
            with partial.open("wb") as file:
                if target.exists():  # a private file stays private
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def replace_folder(self, contents: Mapping[str, bytes]) -> None:
        target = Path(self.resolved().path)
        partial, retired = _hidden_sibling(target, "partial"), _hidden_sibling(target, "retired")
        try:
            for name, content in contents.items():
                Disk(str(partial / name)).write_bytes(content)
            if target.exists():
                shutil.copymode(target, partial)
                target.rename(retired)
            partial.rename(target)
        finally:
            if retired.exists() and not target.exists():
                retired.rename(target)
            for leftover in (partial, retired):
                shutil.rmtree(leftover, ignore_errors=True)


def _within_another_root(path: Path) -> Path:
    """Follows all links but /proc/PID/root, which reads as "/" though it leads into another container."""
    if not path.name:
        return path
    folder = _within_another_root(path.parent)
    found = folder.parent if path.name == ".." else folder / path.name
    if not found.is_symlink() or re.fullmatch(r"/proc/\d+/root", str(found)):
        return found
    return _within_another_root(folder / found.readlink())


def _hidden_sibling(target: Path, state: str) -> Path:
    return target.with_name(f".{target.name[:200]}.{uuid.uuid4().hex[:8]}.{state}")


def _refuse_unreadable(error: OSError) -> None:
    if isinstance(error, PermissionError):
        raise InvalidInput(f"it can't be read: {error.strerror}", source=error.filename)
