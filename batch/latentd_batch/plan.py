"""A job as a list of deterministic shards, and the record that fixes it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from latentd_batch.task import Task
from latentd_files.reading import spans
from latentd_files.sources import Source


@dataclass(frozen=True)
class Shard:
    number: int
    source: Source
    span: range | None  # None for all of the source
    weight: float  # its share of the input, in bytes


def sizes_of(sources: Sequence[Source]) -> list[int]:
    return [max(1, sum(file.stamp().size for file in source.files)) for source in sources]


def shards_of(sources: Sequence[Source]) -> list[Shard]:
    shards: list[Shard] = []
    for source, size in zip(sources, sizes_of(sources), strict=True):
        runs = spans(source) or []
        if not runs:
            shards.append(Shard(len(shards), source, None, size))
        for span in runs:
            shards.append(Shard(len(shards), source, span, size * (len(span) + 1) / (runs[-1].stop + 1)))
    return shards


def fingerprint(source: Source) -> dict[str, Any]:
    stamps = [(file.path, *file.stamp()) for file in source.files]
    digest = hashlib.sha256(repr(stamps).encode(errors="replace")).hexdigest()[:16]
    return {"source": source.name, "files": len(stamps), "bytes": sum(size for _, size, _ in stamps), "stamp": digest}


def describe_job(task: Task, version: str, sources: Sequence[Source], shards: int) -> dict[str, Any]:
    return {
        "model": version,
        "options": {**asdict(task), **asdict(sources[0].options)},
        "inputs": [fingerprint(source) for source in sources],
        "shards": shards,
    }
