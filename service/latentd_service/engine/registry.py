"""Which models are served, kept in step with their folders."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

from latentd.errors import Error, InvalidInput, ModelNotFound
from latentd.values import listing
from latentd_files.locations import locate
from latentd_files.stores import Location
from latentd_runtime.folder import MANIFEST, read_folder
from latentd_runtime.model import Model
from latentd_service.engine.arrivals import Arrivals
from latentd_service.engine.metrics import Metrics
from latentd_service.engine.served import Served, Warmed, warm
from latentd_service.settings import ServerOptions

log = logging.getLogger("latentd")

# A folder is away for a moment whenever it is replaced by renaming.
ABSENCE_GRACE = 5.0
_RETRY_SECONDS = 30.0


@dataclass(frozen=True)
class _Found:
    folder: Location
    state: object  # differs whenever the folder's content may
    named_itself: bool  # on the command line, and not just found in a folder of models


class Registry:
    """Requests are looked up in `served` alone, so no name that a caller sends reaches the file system."""

    def __init__(self, settings: ServerOptions, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._specs = [_parsed(spec) for spec in settings.models]
        self._tried: dict[str, tuple[object, float]] = {}
        self._last_seen: dict[str, float] = {}
        self.arrivals = Arrivals()
        self.served: dict[str, Served] = {}

    def find(self, name: str) -> Served:
        served = self.served.get(name)
        if served is not None:
            return served
        if not name and len(self.served) == 1:
            return next(iter(self.served.values()))
        problem = "no model has that name" if name else "name a model"
        raise ModelNotFound(f"{problem}; this server has {listing(sorted(self.served))}")

    async def start(self) -> None:
        for name, folder in self._specs:
            if not (folder / MANIFEST).is_file() and (name or not folder.is_folder()):
                raise ModelNotFound(f"{folder} is not a model folder: there is no {MANIFEST} in it")
        await self.refresh(starting=True)
        if not self.served and (self._tried or any(folder.entries() for _, folder in self._specs)):
            raise ModelNotFound(f"there is no model that can be served in {listing(self._settings.models)}")

    async def refresh(self, starting: bool = False) -> None:
        found = await asyncio.to_thread(self._scan, starting)
        for name, entry in found.items():
            state, retry_at = self._tried.get(name, (None, 0.0))
            if entry.state != state or time.monotonic() > retry_at:
                await self._reload(name, entry, must_load=starting and entry.named_itself)
            self._last_seen[name] = time.monotonic()
        for name, seen in list(self._last_seen.items()):
            if name not in found and time.monotonic() - seen > ABSENCE_GRACE:
                for table in (self._last_seen, self._tried, self.served, self._metrics.by_model):
                    table.pop(name, None)
                log.info("removed %s", name, extra={"model": name})

    async def _reload(self, name: str, entry: _Found, must_load: bool) -> None:
        served = self.served.get(name)
        try:
            warmed = await asyncio.to_thread(self._load, name, entry.folder, served.current if served else None)
        except Exception as error:
            problem = str(error) if isinstance(error, Error | OSError) else f"{entry.folder} fails its dry run: {error}"
            if must_load:
                raise error if isinstance(error, Error) else InvalidInput(problem) from None
            if await asyncio.to_thread(_state_of, entry.folder) == entry.state:  # else it was read in mid-change
                self._note(name, entry, failed=True)
                kept = f"; version {served.current.model.version} stays" if served else ""
                log.error("%s can't be loaded: %s%s", name, problem, kept, extra={"model": name})
            return
        self._note(name, entry, failed=False)
        if served is None:
            self.served[name] = Served(
                warmed, self._metrics.by_model[name], self.arrivals, self._settings.max_queued_rows
            )
        elif warmed is served.current:
            return
        else:
            served.replace(warmed)
        model = warmed.model
        fields = {"model": name, "version": model.version, "device": model.device}
        log.info("loaded %s, version %s, on %s", name, model.version, model.graphs.choice, extra=fields)

    def _note(self, name: str, entry: _Found, failed: bool) -> None:
        # A failure may have been the store's, so it is tried again even if nothing changes.
        self._tried[name] = entry.state, time.monotonic() + (_RETRY_SECONDS if failed else float("inf"))
        metrics = self._metrics.by_model[name]
        metrics.loads["failed" if failed else "loaded"] += 1
        metrics.load_failed = failed

    def _load(self, name: str, folder: Location, current: Warmed | None) -> Warmed:
        files = read_folder(folder.resolved().path)
        if current and current.model.version == files.version:
            return current
        files.name = name
        return warm(Model(files, device=self._settings.device, threads=self._settings.threads))

    def _scan(self, starting: bool) -> dict[str, _Found]:
        found: dict[str, _Found] = {}
        for name, folder, named_itself in self._candidates():
            if name in found and starting:
                raise InvalidInput(f"two models are called {name!r}; give one another name, as NAME={folder}")
            if name not in found and (state := _state_of(folder)):
                found[name] = _Found(folder, state, named_itself)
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
