"""All the workers as one server: the same models and credentials in each, and one set of metrics.

The first process is a worker too, and starts the others. Linux spreads new connections over them.
"""

from __future__ import annotations

import asyncio
import logging
import mmap
import os
import pickle
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.core import Metric

from latentd_runtime.cores import usable_cores
from latentd_runtime.folder import ModelFiles
from latentd_service.engine.exposition import combined, counts_of, page_of
from latentd_service.engine.memory import has_room_for
from latentd_service.link import Link
from latentd_service.listening import Protocol
from latentd_service.security import Tls, Tokens
from latentd_service.settings import ServerOptions
from latentd_service.worker import Worker

log = logging.getLogger("latentd")

CAN_SHARE_PORTS = sys.platform == "linux"
# Past this share of the time, calls queue for the event loops. h2corn's thread needs some of the rest.
_BUSY = 0.55
_BUSY_PULSES = 2
_PAUSE_PULSES = 60  # after a worker has failed to start
_ANSWER_SECONDS = 60.0


@dataclass(eq=False)
class _Other:
    process: subprocess.Popen[bytes]
    link: Link
    serving: asyncio.Task[None]
    last_readings: list[Metric] = field(default_factory=list)


def edition_in(descriptor: int) -> Any:
    return memoryview(mmap.mmap(descriptor, 8)).cast("Q")


class Crew:
    def __init__(self, settings: ServerOptions) -> None:
        self._settings = settings
        self._edition: Any = [0]
        if sys.platform == "linux":
            self._edition_file = os.memfd_create("latentd-edition")
            os.ftruncate(self._edition_file, 8)
            self._edition = edition_in(self._edition_file)
        self.first = Worker(settings, self._edition, self.metrics_page)
        self.tokens: Tokens | None = None
        self.tls: Tls | None = None
        self._others: list[_Other] = []
        self._left_behind: list[Metric] = []  # the counts of workers that have ended
        self._changing = asyncio.Lock()  # so that a worker that is joining misses no change
        self._busy_pulses = 0

    async def everywhere(self, method: str, *arguments: Any) -> list[Any]:
        """Each worker's answer. Another one that fails is dropped, and the first one's errors are raised."""
        others = asyncio.gather(*(self._ask(other, method, *arguments) for other in self._others))
        own = await getattr(self.first, method)(*arguments)
        return [own, *(answer for answer in await others if answer is not None)]

    async def publish(self, name: str, files: ModelFiles | None) -> None:
        async with self._changing:
            edition = self._edition[0] + 1
            await self.first.stage(edition, name, files)  # if the model is broken, no other hears of it
            await asyncio.gather(*(self._ask(other, "stage", edition, name, files) for other in self._others))
            self._edition[0] = edition
            self.first.registry.catch_up()
            await asyncio.gather(*(self._ask(other, "catch_up") for other in self._others))

    async def use_tokens(self, tokens: Tokens | None) -> None:
        async with self._changing:
            self.tokens = tokens
            await self.everywhere("use_tokens", tokens)

    async def use_tls(self, tls: Tls | None) -> None:
        async with self._changing:
            self.tls = tls
            await self.everywhere("use_tls", tls)

    async def metrics_page(self) -> bytes:
        async def read(other: _Other) -> None:
            other.last_readings = await self._ask(other, "readings") or other.last_readings

        await asyncio.gather(*map(read, self._others))
        readings = [await self.first.readings(), *(other.last_readings for other in self._others)]
        readings.append(counts_of(self._left_behind, self.first.registry.metrics.by_model))
        return await asyncio.to_thread(page_of, readings)

    async def fill(self) -> None:
        """Start the workers that were asked for by number."""
        await asyncio.gather(*(self._add() for _ in range((self._settings.workers or 1) - 1 - len(self._others))))

    async def look(self) -> None:
        """Replace workers that have ended, and add one while the event loops are the limit."""
        pulses = await self.everywhere("pulse", self.first.handler.live)
        self.first.handler.live &= all(pulse.live for pulse in pulses)
        is_busy = sum(pulse.busy for pulse in pulses) > _BUSY * len(pulses)
        self._busy_pulses = self._busy_pulses + 1 if is_busy or self._busy_pulses < 0 else 0
        if self._settings.workers:
            if self._busy_pulses >= 0:
                await self.fill()
        elif self._busy_pulses >= _BUSY_PULSES and self._may_grow():
            self._busy_pulses = 0
            await self._add()

    async def stop(self) -> bool:
        others = list(self._others)
        ended, *_ = await self.everywhere("stop")
        self._others = []
        for other in others:
            other.link.close()
            await asyncio.to_thread(other.process.wait)
        return bool(ended)

    def _may_grow(self) -> bool:
        count, served = len(self._others) + 1, self.first.registry.served.values()
        on_cpu = all(entry.current.model.device == "cpu" for entry in served)  # each worker would take GPU memory
        has_core = count < (self._settings.threads or usable_cores())
        return CAN_SHARE_PORTS and on_cpu and has_core and has_room_for(count + 1)

    async def _add(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = theirs.fileno(), self._edition_file
            command = [sys.executable, "-P", "-m", "latentd_service.other_worker", *map(str, descriptors)]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=descriptors, process_group=0)
        assert process.stdin
        with process.stdin:
            pickle.dump(self._settings, process.stdin)
        link = await Link.over(ours)
        other = _Other(process, link, asyncio.create_task(link.serve(self)))
        try:
            await link.call("pulse", True)  # its imports are slow, and need not hold up a reload
            async with self._changing:
                await self._brief(other)
        except BaseException as error:
            self._busy_pulses = -_PAUSE_PULSES
            self._drop(other, error)
            if not isinstance(error, ConnectionError):
                raise
            return
        await self.everywhere("share_with", len(self._others) + 1)
        await self.everywhere("age_connections")
        log.info("%d workers are serving", len(self._others) + 1)

    async def _brief(self, other: _Other) -> None:
        for name, served in list(self.first.registry.served.items()):
            await other.link.call("stage", self._edition[0], name, served.current.model.files)
        numbers: dict[Protocol, int] = {}
        for port in self.first.ports.values():
            if port.protocol != "admin":
                port.share()
                numbers[port.protocol] = port.number
        await other.link.call("use_tokens", self.tokens)
        await other.link.call("use_tls", self.tls)
        await other.link.call("listen", numbers, True)
        self._others.append(other)

    async def _ask(self, other: _Other, method: str, *arguments: Any) -> Any:
        try:
            return await asyncio.wait_for(other.link.call(method, *arguments), _ANSWER_SECONDS)
        except (ConnectionError, TimeoutError) as error:
            if other in self._others:
                self._others.remove(other)
                counts = counts_of(other.last_readings, self.first.registry.metrics.by_model)
                self._left_behind = combined([self._left_behind, counts])
                self._drop(other, error)
            return None

    def _drop(self, other: _Other, error: BaseException) -> None:
        other.process.kill()
        other.process.wait()
        if not isinstance(error, asyncio.CancelledError):
            log.error("a worker was dropped: %s", str(error) or "it did not answer")
