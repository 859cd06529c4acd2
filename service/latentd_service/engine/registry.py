"""Which models one worker serves. A change is staged, and takes effect in all workers at the same instant."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, MutableSequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from latentd.errors import ModelNotFound
from latentd.values import listing
from latentd_runtime.folder import ModelFiles
from latentd_runtime.model import Model
from latentd_service.engine.memory import give_back
from latentd_service.engine.metrics import Metrics
from latentd_service.engine.served import Served
from latentd_service.engine.warming import Warmed, warm
from latentd_service.settings import ServerOptions

T = TypeVar("T")

_TIDY_SECONDS = 0.5  # after a change, by when most calls have let go of the old version


class Registry:
    """Requests are looked up in `served` alone, so no name that a caller sends reaches the file system."""

    def __init__(self, settings: ServerOptions, metrics: Metrics, edition: MutableSequence[int]) -> None:
        """`edition` holds one number, which all workers share: that of the last change to have taken effect."""
        self.metrics = metrics
        self._settings = settings
        self._edition = edition
        self._served: dict[str, Served] = {}
        self._staged: tuple[int, str, Warmed | None] | None = None
        # Just one thread, because the allocator keeps what a thread has freed for that thread.
        self._loader = ThreadPoolExecutor(1, "latentd-load")
        self._untidy = False

    @property
    def served(self) -> dict[str, Served]:
        if self._staged:
            self.catch_up()
        return self._served

    def find(self, name: str) -> Served:
        every = self.served
        served = every.get(name)
        if served is not None:
            return served
        if not name and len(every) == 1:
            return next(iter(every.values()))
        problem = "no model has that name" if name else "name a model"
        raise ModelNotFound(f"{problem}; this server has {listing(sorted(every))}")

    def in_loader(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._loader, function, *arguments)

    async def stage(self, edition: int, name: str, files: ModelFiles | None) -> None:
        """Get ready to serve these files, or with None to drop the name, from this edition on."""
        self.catch_up()
        self._staged = edition, name, await self.in_loader(self._load, files) if files else None

    def catch_up(self) -> None:
        if not self._staged or self._staged[0] > self._edition[0]:
            return
        (_, name, warmed), self._staged = self._staged, None
        if warmed is None:
            self._served.pop(name, None)
            self.metrics.by_model.pop(name, None)
        elif name in self._served:
            self._served[name].replace(warmed)
        else:
            self._served[name] = Served(warmed, self.metrics.by_model[name], self._settings.max_queued_rows)
        if not self._untidy:
            self._untidy = True
            asyncio.get_running_loop().call_later(_TIDY_SECONDS, self._tidy)

    def _tidy(self) -> None:
        self._untidy = False
        self._loader.submit(give_back)

    def _load(self, files: ModelFiles) -> Warmed:
        return warm(Model(files, device=self._settings.device, threads=self._settings.threads))
