"""What the user gave to train on, before anyone knows its kind."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from latentd.errors import InvalidInput
from latentd.packing import pack, pack_column
from latentd.values import match_name
from latentd_files.blocks import Block, ReadPlan
from latentd_files.scanning import all_blocks
from latentd_files.sources import FileOptions
from latentd_runtime.manifest import Manifest, Schema
from latentd_training.data.examples import Examples, collect
from latentd_training.named_data import find_data
from latentd_training.settings import Settings


@dataclass(frozen=True)
class Given:
    blocks: Callable[[], Iterator[Block]]  # each call reads from the start
    first: Block  # that has rows
    settings: Settings
    earlier: Manifest | None

    def examples(self, blocks: Iterable[Block], most_rows: int | None = None) -> Examples:
        return collect(blocks, self.settings, _remembers_labels(self.settings, self.earlier), most_rows)


def open_data(data: Any, settings: Settings, earlier: Manifest | None, labels: Any = None) -> Given:
    blocks = _reader_of(data, labels, settings, earlier.schema if earlier else None)
    opened = blocks()
    first = next((block for block in opened if len(block.rows)), None)
    if first is None:
        raise InvalidInput("the data has no rows to train on")
    with first.placing_errors():
        for name in settings.ignore:
            if not (earlier and match_name(name, earlier.settings["ignore"])):
                first.column(name)  # a mistyped name would let the real column in
    unread = [chain([first], opened)]  # a pipe can be read only once
    return Given(lambda: unread.pop() if unread else blocks(), first, settings, earlier)


def _remembers_labels(settings: Settings, earlier: Manifest | None) -> bool:
    """Whether the label settings are the earlier model's. New ones must fit the data, or a typo would go unnoticed."""
    return earlier is not None and all(
        earlier.settings[name] == getattr(settings, name) for name in ("label_column", "normal")
    )


def paths_in(data: Any) -> list[str]:
    """Empty for rows in memory."""
    specs = data if isinstance(data, list | tuple) else [data]
    return list(map(os.fspath, specs)) if all(isinstance(spec, str | os.PathLike) for spec in specs) else []


def _reader_of(data: Any, labels: Any, settings: Settings, earlier: Schema | None) -> Callable[[], Iterator[Block]]:
    if not (paths := paths_in(data)):
        block = Block("", 0, pack(data), labels=None if labels is None else pack_column(labels))
        if block.labels is not None and len(block.labels) != len(block.rows):
            raise InvalidInput(f"there are {len(block.rows)} rows, but {len(block.labels)} labels")
        return lambda: iter([block])
    if labels is not None:
        raise InvalidInput("labels= goes with rows in memory; files bring their own")
    sources = find_data(
        paths,
        options=FileOptions(settings.decimal, settings.encoding, settings.header_row, settings.sheet, settings.format),
    )
    known = earlier.text_columns if earlier else []
    as_text = [*known, *settings.categorical, *filter(None, [settings.group])]
    beside = [name for name in (settings.label_column, *settings.ignore) if name]
    wanted = ReadPlan(None, beside, as_text, beside)
    return lambda: all_blocks(sources, wanted)
