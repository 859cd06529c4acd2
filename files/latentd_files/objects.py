"""Locations in an object store."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.fs

from latentd_files.clouds import file_system
from latentd_files.stores import Location, Stamp


class InBucket(Location):
    """SCHEME://BUCKET/KEY"""

    @property
    def _root(self) -> str:
        return "/".join(self.path.split("/")[:3])

    @property
    def _key(self) -> str:
        return (self._root.partition("://")[2].partition("@")[0] + self.path.removeprefix(self._root)).rstrip("/")

    @property
    def _bucket(self) -> Any:
        return file_system(self._root)

    def resolved(self) -> Self:
        return type(self)(self.path.rstrip("/"))

    def is_file(self) -> bool:
        return bool(self._bucket.get_file_info(self._key).is_file)

    def entries(self) -> list[Self]:
        return sorted(self._at(info) for info in self._listing(recursive=False))

    def files_below(self) -> list[Self]:
        return sorted(self._at(info) for info in self._listing(recursive=True) if info.is_file)

    def _at(self, info: Any) -> Self:
        return type(self)(f"{self._root}/{info.path.partition('/')[2].rstrip('/')}")

    def _listing(self, recursive: bool) -> Any:
        return self._bucket.get_file_info(pyarrow.fs.FileSelector(self._key, True, recursive))

    def stamp(self) -> Stamp:
        info = self._bucket.get_file_info(self._key)
        return Stamp(info.size, info.mtime_ns)

    def open(self) -> BinaryIO:
        file: BinaryIO = self._bucket.open_input_file(self._key)
        return file

    def remove(self) -> None:
        if self.is_file():
            self._bucket.delete_file(self._key)

    @contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        # Arrow completes an upload even when it is dropped halfway, so it only ever gets whole files.
        with tempfile.TemporaryDirectory() as folder:
            with (spool := Path(folder, "spool")).open("wb") as file:  # closed before Arrow opens it, for Windows
                yield file
            # Not `copy_files`, which ignores a failed upload and may then store an empty object.
            with pa.memory_map(str(spool)) as whole, self._bucket.open_output_stream(self._key, None) as upload:
                upload.write(whole.read_buffer())

    def replace_folder(self, contents: Mapping[str, bytes]) -> None:
        stale = set(self.files_below())
        for name, content in contents.items():
            (self / name).write_bytes(content)
        for file in stale - {self / name for name in contents}:
            file.remove()
