"""Where a run's verdicts come from: `--feedback`, and the history of the model that `--from` names."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from latentd.errors import InvalidInput
from latentd.packing import pack
from latentd_files.blocks import Block, ReadPlan
from latentd_files.scanning import all_blocks
from latentd_files.sources import FileOptions, find_sources
from latentd_runtime.folder import read_history
from latentd_runtime.manifest import Manifest
from latentd_training.data.given import paths_in
from latentd_training.settings import Settings

log = logging.getLogger("latentd")

STORED_VERDICTS = "verdicts.json"
COUNTS = ("confirmed_anomalies", "rejected_alarms")  # in the `training` field of model.json


@dataclass(frozen=True)
class Feedback:
    data: Any  # paths or rows; None for none
    stored: bytes | None
    decimal: str | None
    encoding: str | None

    def blocks(self, plan: ReadPlan) -> Iterator[Block]:
        if paths := paths_in(self.data):
            yield from all_blocks(find_sources(paths, options=FileOptions(encoding=self.encoding)), plan)
        elif self.data is not None:
            yield Block("feedback", 0, pack(self.data))

    def carried(self) -> Iterator[Block]:
        if self.stored:
            try:
                yield Block(STORED_VERDICTS, 0, pack(msgspec.json.decode(self.stored, type=dict[str, list[Any]])))
            except msgspec.DecodeError as error:
                raise InvalidInput(str(error), source=STORED_VERDICTS) from None


def find_feedback(
    data: Any, settings: Settings, earlier: Manifest | None, from_model: str | os.PathLike[str] | None
) -> Feedback | None:
    stored = None
    if earlier and from_model and (count := sum(earlier.training.get(name, 0) for name in COUNTS)):
        stored = read_history(from_model).get(STORED_VERDICTS)
        if stored is None:
            log.warning(
                "the earlier model's %s verdicts can't be carried forward: an exported copy does not hold them. "
                "Name the folder that train wrote, or give them again with --feedback",
                f"{count:,}",
            )
    return None if data is None and stored is None else Feedback(data, stored, settings.decimal, settings.encoding)
