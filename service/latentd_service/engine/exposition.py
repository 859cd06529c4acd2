"""The readings of all workers as one page of metrics."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric

# The other gauges describe something that the workers share, so the first one's reading stands.
_ADDED_GAUGES = {
    f"latentd_{name}"
    for name in (
        *("pending_rows", "pending_rows_limit", "workers"),
        *("process_resident_memory_bytes", "process_virtual_memory_bytes", "process_open_fds", "process_max_fds"),
    )
}


def combined(readings: Iterable[list[Metric]]) -> list[Metric]:
    families: dict[str, tuple[Metric, dict[object, Any]]] = {}
    for family in (family for reading in readings for family in reading):
        _, samples = families.setdefault(family.name, (family, {}))
        for sample in family.samples:
            key = sample.name, *sample.labels.values()
            if key not in samples:
                samples[key] = sample
            elif family.type != "gauge" or family.name in _ADDED_GAUGES:
                samples[key] = sample._replace(value=samples[key].value + sample.value)
    return [_with(family, samples.values()) for family, samples in families.values()]


def counts_of(reading: list[Metric], models: Container[str]) -> list[Metric]:
    """What must outlive a worker, so that no counter falls."""
    return [
        _with(family, (sample for sample in family.samples if sample.labels.get("model", "") in models))
        for family in reading
        if family.type != "gauge"
    ]


def _with(family: Metric, samples: Iterable[Any]) -> Metric:
    copy = Metric(family.name, family.documentation, family.type)
    copy.samples = list(samples)
    return copy


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def page_of(readings: list[list[Metric]]) -> bytes:
    return generate_latest(_Collected(combined(readings)))
