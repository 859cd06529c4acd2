"""Reading a model folder with its checks, and writing one so that it appears whole or not at all."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

import msgspec

from latentd.errors import InvalidInput, ModelNotFound, Unsupported
from latentd_files.locations import locate
from latentd_files.stores import Disk, Location
from latentd_runtime.graph_names import SCORER, GraphFile
from latentd_runtime.manifest import FORMAT, Manifest, migrate

MANIFEST = "model.json"
HISTORY = "history"
PROVENANCE = "provenance.json"
_OWN_NAMES = {MANIFEST, HISTORY, PROVENANCE, *get_args(GraphFile), ".DS_Store"}


class _Header(msgspec.Struct):
    format: int
    files: dict[str, str]


@dataclass
class ModelFiles:
    """A model folder's serving files, in memory."""

    name: str
    manifest: Manifest
    graphs: Mapping[GraphFile, bytes] = field(repr=False)

    @cached_property
    def manifest_json(self) -> bytes:
        hashes = {name: hashlib.sha256(graph).hexdigest() for name, graph in sorted(self.graphs.items())}
        return _one_field_a_line(msgspec.structs.replace(self.manifest, files=hashes))

    @property
    def version(self) -> str:
        return hashlib.sha256(self.manifest_json).hexdigest()[:16]


def _one_field_a_line(manifest: Manifest) -> bytes:
    fields = msgspec.structs.asdict(manifest).items()
    lines = [b' "%s": %s' % (name.encode(), msgspec.json.encode(value)) for name, value in fields]
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


def read_folder(path: str | os.PathLike[str]) -> ModelFiles:
    folder = locate(path)
    if not (folder / MANIFEST).is_file():
        raise ModelNotFound(f"{folder} is not a model folder: there is no {MANIFEST} in it")
    text = _read_inside(folder, MANIFEST)
    try:
        written_as = msgspec.json.decode(text, type=_Header).format
        if not 1 <= written_as <= FORMAT:
            raise Unsupported(
                f"{folder} has model format {written_as}, and this latentd reads up to {FORMAT}: upgrade it"
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"not a valid model description: {error}", source=str(folder / MANIFEST)) from None
    migrate(manifest)
    graphs = {name: _read_inside(folder, name) for name in manifest.files}
    for name, graph in graphs.items():
        if hashlib.sha256(graph).hexdigest() != manifest.files[name]:
            raise InvalidInput(f"it is damaged: its checksum is not the one in {MANIFEST}", source=str(folder / name))
    files = ModelFiles(folder.name, manifest, graphs)
    # The version must outlast any later change in how a manifest is written.
    files.manifest_json = text
    return files


def _read_inside(folder: Location, name: str) -> bytes:
    file = folder / name
    if not file.is_file():
        raise InvalidInput("the model's file is missing", source=str(file))
    if not file.resolved().path.startswith(f"{folder.resolved()}/"):
        raise InvalidInput("it is a link that leads out of the model folder", source=str(file))
    return file.read_bytes()


def check_destination(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuse early what `write_folder` would refuse after the work is done."""
    folder = locate(path)
    if folder.is_file():
        raise InvalidInput(f"{folder} is a file, and a model is a folder")
    if os.path.ismount(folder.path):
        raise InvalidInput(f"{folder} is a mount point, which can't be replaced in one step; name a folder inside it")
    present = {entry.name for entry in folder.entries()}
    if not present:
        folder.check_writable()
        return
    # An object store has no rename, so a write that was cut short leaves graphs without their manifest.
    ours = _is_ours(folder / MANIFEST) if MANIFEST in present else not isinstance(folder, Disk)
    if not (ours and present <= _OWN_NAMES):
        raise InvalidInput(f"{folder} holds files that latentd did not write, so it won't be replaced")
    if not overwrite:
        held = "a model" if MANIFEST in present else "graphs of a model that was not finished"
        raise InvalidInput(f"{folder} already holds {held}; --overwrite replaces it")


def _is_ours(manifest: Location) -> bool:
    try:
        return SCORER in msgspec.json.decode(manifest.read_bytes(), type=_Header).files
    except msgspec.DecodeError:
        return False


def read_history(path: str | os.PathLike[str]) -> dict[str, bytes]:
    return {entry.name: entry.read_bytes() for entry in (locate(path) / HISTORY).entries() if entry.is_file()}


def write_folder(
    path: str | os.PathLike[str],
    files: ModelFiles,
    history: Mapping[str, bytes],
    overwrite: bool,
    provenance: bytes | None = None,
) -> None:
    check_destination(path, overwrite)
    contents = {f"{HISTORY}/{name}": content for name, content in history.items()}
    contents.update({str(name): graph for name, graph in files.graphs.items()})
    contents.update({PROVENANCE: provenance} if provenance else {})
    # Last, because an object store shows each file as it lands, and this one makes the folder a model.
    contents[MANIFEST] = files.manifest_json
    locate(path).replace_folder(contents)
