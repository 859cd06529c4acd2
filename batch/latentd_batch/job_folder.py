"""A job's output folder. Workers agree through its files alone, with no locks and no coordinator.

Every file's name carries its plan's id. So a worker that runs twice writes the same file twice, and
clearing away an older job can't touch a newer one's files.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from latentd.errors import InvalidInput
from latentd_batch.task import Counts
from latentd_files.locations import locate
from latentd_files.stores import Location
from latentd_files.writing import write_tables

PLAN, SUCCESS, RECEIPTS = "_PLAN.json", "_SUCCESS", "_shards"
_WRITTEN_BY = {"written_by": "latentd"}
_OWN_FILE = re.compile(r"(?:part|sample|shard|lane|series)-[\d-]+-([0-9a-f]{8})\.(?:parquet|png|json|msgpack|state)")
_PARTIAL = re.compile(r"\..*\.[0-9a-f]{8}\.partial")
_CHANGES = {"model": "the model", "options": "the options", "inputs": "the inputs", "state": "the state"}


class JobFolder:
    def __init__(self, path: str, plan: dict[str, Any]) -> None:
        self.location = locate(path)
        self.plan = json.loads(json.dumps({**_WRITTEN_BY, **plan}))
        self.id = hashlib.sha256(_encoded(self.plan)).hexdigest()[:8]

    def claim(self, overwrite: bool) -> None:
        """Begin the job here, or join it. A refusal has written nothing."""
        if self.location.resolved().is_file():
            raise InvalidInput(f"{self.location} is a file, not a folder")
        present = [entry.name for entry in self.location.entries()]
        earlier = self.stored_plan()
        if earlier == self.plan:
            return
        if earlier is None and any(not _PARTIAL.fullmatch(name) and name != "lost+found" for name in present):
            raise InvalidInput(f"{self.location} holds files that latentd did not write, so it won't be used")
        if earlier is not None and not overwrite:
            changed = [words for key, words in _CHANGES.items() if earlier.get(key) != self.plan.get(key)]
            raise InvalidInput(
                f"{self.location} holds another job: {' and '.join(changed or ['the shards'])} changed. "
                "--overwrite replaces it"
            )
        self.location.check_writable()
        (self.location / SUCCESS).remove()
        (self.location / PLAN).write_bytes(_encoded(self.plan))
        self._clear_other_jobs()

    def file(self, kind: str, number: str, extension: str) -> Location:
        return self.location / f"{kind}-{number}-{self.id}.{extension}"

    def working_file(self, kind: str, number: str, extension: str) -> Location:
        """Where readers of the parts don't look."""
        return self.location / RECEIPTS / self.file(kind, number, extension).name

    def remove_working_files(self, kind: str) -> None:
        for file in (self.location / RECEIPTS).entries():
            if file.name.startswith(f"{kind}-"):
                file.remove()

    def part(self, shard: int, index: int) -> Location:
        return self.file("part", f"{shard:06}-{index:05}", "parquet")

    def write_part(self, part: Location, tables: Iterable[Any]) -> None:
        written = False
        try:
            with part.replacing() as file:
                write_tables(file, "parquet", tables)
                written = True
        except FileNotFoundError:
            if not (
                written and (self.location / SUCCESS).is_file()
            ):  # else this worker's twin finished the job, and tidied up
                raise

    def write_bytes(self, file: Location, content: bytes) -> None:
        try:
            file.write_bytes(content)
        except FileNotFoundError:
            if not (self.location / SUCCESS).is_file():  # as for a part
                raise

    def record(self, shard: int, parts: int, counts: Counts) -> None:
        self.write_bytes(self._receipt(shard), _encoded({"parts": parts, **counts._asdict()}))

    def finished(self) -> dict[int, Counts]:
        """The shards whose parts are all here."""
        receipts = {entry.name for entry in (self.location / RECEIPTS).entries()}
        files = {entry.name for entry in self.location.entries()}
        done = {}
        for shard in range(self.plan["shards"]):
            if self._receipt(shard).name in receipts:
                receipt = json.loads(self._receipt(shard).read_bytes())
                if all(self.part(shard, index).name in files for index in range(receipt.pop("parts"))):
                    done[shard] = Counts(**receipt)
        return done

    def reopen(self) -> None:
        """For when something turns out to be missing after all."""
        (self.location / SUCCESS).remove()

    def complete(self) -> Counts | None:
        """Write `_SUCCESS` if every shard is here, and return the whole job's counts."""
        if self.stored_plan() != self.plan:
            raise InvalidInput(f"another job took over {self.location} meanwhile")
        done = self.finished()
        if len(done) < self.plan["shards"]:
            return None
        total = Counts.total(done.values())
        self._clear_other_jobs()
        summary = _encoded({**self.plan, **total._asdict()})
        if not (self.location / SUCCESS).is_file() or (self.location / SUCCESS).read_bytes() != summary:
            (self.location / SUCCESS).write_bytes(summary)
        for file in self._files():
            if _PARTIAL.fullmatch(file.name) and self.id in file.name:  # left by workers that were killed
                file.remove()
        return total

    def _receipt(self, shard: int) -> Location:
        return self.working_file("shard", f"{shard:06}", "json")

    def _files(self) -> list[Location]:
        return [*self.location.entries(), *(self.location / RECEIPTS).entries()]

    def _clear_other_jobs(self) -> None:
        for file in self._files():
            own = (_OWN_FILE.search if _PARTIAL.fullmatch(file.name) else _OWN_FILE.fullmatch)(file.name)
            if own and own[1] != self.id:
                file.remove()

    def stored_plan(self) -> dict[str, Any] | None:
        if not (self.location / PLAN).is_file():
            return None
        try:
            plan = json.loads((self.location / PLAN).read_bytes())
        except ValueError:
            return None
        return plan if isinstance(plan, dict) and _WRITTEN_BY.items() <= plan.items() else None


def _encoded(record: dict[str, Any]) -> bytes:
    return json.dumps(record, indent=1, sort_keys=True).encode() + b"\n"
