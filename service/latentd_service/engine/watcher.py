"""Keeps what is served in step with the model folders."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from latentd.errors import Error, InvalidInput, ModelNotFound
from latentd.values import listing
from latentd_files.locations import locate
from latentd_files.stores import Location
from latentd_runtime.folder import MANIFEST, ModelFiles, read_folder
from latentd_service.engine.registry import Registry

log = logging.getLogger("latentd")

# A folder is away for a moment whenever it is replaced by renaming.
ABSENCE_GRACE = 5.0
_RETRY_SECONDS = 30.0

# Has every worker serve these files under this name, or with None no longer serve the name.
Publish = Callable[[str, ModelFiles | None], Awaitable[None]]


@dataclass(frozen=True)
class _Found:
    folder: Location  # where any link led, so that what is read is what was looked at
    state: object  # differs whenever the folder's content may
    named_itself: bool  # on the command line, and not just found in a folder of models

    def is_unchanged(self) -> bool:
        return _state_of(self.folder) == self.state


class Watcher:
    def __init__(self, specs: Sequence[str], registry: Registry, publish: Publish) -> None:
        self._typed = specs
        self._specs = [_parsed(spec) for spec in specs]
        self._registry = registry
        self._publish = publish
        self._tried: dict[str, tuple[object, float]] = {}
        self._last_seen: dict[str, float] = {}

    async def start(self) -> None:
        for name, folder in self._specs:
            if not (folder / MANIFEST).is_file() and (name or not folder.is_folder()):
                raise ModelNotFound(f"{folder} is not a model folder: there is no {MANIFEST} in it")
        await self.refresh(starting=True)
        if not self._registry.served and (self._tried or any(folder.entries() for _, folder in self._specs)):
            raise ModelNotFound(f"there is no model that can be served in {listing(self._typed)}")

    async def refresh(self, starting: bool = False) -> None:
        found = await self._registry.in_loader(self._scan, starting)
        for name, entry in found.items():
            state, retry_at = self._tried.get(name, (None, 0.0))
            if entry.state != state or time.monotonic() > retry_at:
                await self._reload(name, entry, must_load=starting and entry.named_itself)
            self._last_seen[name] = time.monotonic()
        for name, seen in list(self._last_seen.items()):
            if name not in found and time.monotonic() - seen > ABSENCE_GRACE:
                await self._publish(name, None)
                del self._last_seen[name]
                self._tried.pop(name, None)
                log.info("removed %s", name, extra={"model": name})

    async def _reload(self, name: str, entry: _Found, must_load: bool) -> None:
        served = self._registry.served.get(name)
        old_version = served.current.model.version if served else None
        try:
            files = await self._registry.in_loader(lambda: read_folder(entry.folder.path))
            is_steady = await asyncio.to_thread(entry.is_unchanged)
            files.name = name
            if files.version != old_version:
                await self._publish(name, files)
        except Exception as error:
            problem = str(error) if isinstance(error, Error | OSError) else f"{entry.folder} fails its dry run: {error}"
            if must_load:
                raise error if isinstance(error, Error) else InvalidInput(problem) from None
            if await asyncio.to_thread(entry.is_unchanged):  # else it was read in mid-change
                self._note(name, entry, failed=True)
                kept = f"; version {old_version} stays" if served else ""
                log.error("%s can't be loaded: %s%s", name, problem, kept, extra={"model": name})
            return
        self._note(name, entry, failed=False)
        if not is_steady:  # these files may not be the ones that the state stands for, and a rollback would go unseen
            del self._tried[name]
        if files.version != old_version:
            model = self._registry.served[name].current.model
            fields = {"model": name, "version": model.version, "device": model.device}
            log.info("loaded %s, version %s, on %s", name, model.version, model.graphs.choice, extra=fields)

    def _note(self, name: str, entry: _Found, failed: bool) -> None:
        # A failure may have been the store's, so it is tried again even if nothing changes.
        self._tried[name] = entry.state, time.monotonic() + (_RETRY_SECONDS if failed else float("inf"))
        metrics = self._registry.metrics.by_model[name]
        metrics.loads["failed" if failed else "loaded"] += 1
        metrics.load_failed = failed

    def _scan(self, starting: bool) -> dict[str, _Found]:
        found: dict[str, _Found] = {}
        for name, folder, named_itself in self._candidates():
            if name in found and starting:
                raise InvalidInput(f"two models are called {name!r}; give one another name, as NAME={folder}")
            if name not in found and (state := _state_of(target := folder.resolved())):
                found[name] = _Found(target, state, named_itself)
        return found

    def _candidates(self) -> Iterator[tuple[str, Location, bool]]:
        for name, folder in self._specs:
            if name or (folder / MANIFEST).is_file():
                yield name or folder.name, folder, True
            else:  # hidden entries are half-written models, and the machinery of Kubernetes volumes
                inside = (entry for entry in folder.entries() if not entry.name.startswith("."))
                yield from ((entry.name, entry, False) for entry in inside if _holds_a_model(entry))


def _holds_a_model(folder: Location) -> bool:
    try:
        return (folder / MANIFEST).is_file()
    except PermissionError:  # such as a volume's lost+found
        return False


def _parsed(spec: str) -> tuple[str, Location]:
    name, equals, path = spec.partition("=")
    return (name, locate(path)) if equals and name and "/" not in name else ("", locate(spec))


def _state_of(folder: Location) -> object:
    try:
        files = [entry for entry in folder.entries() if entry.name == MANIFEST or entry.name.endswith(".onnx")]
        return [(file.resolved(), file.stamp()) for file in files]
    except FileNotFoundError:
        return None
