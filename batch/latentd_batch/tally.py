"""A running job's counts: for its progress, its summary and a Pushgateway."""

from __future__ import annotations

import logging
import time

from latentd_batch.task import Counts
from latentd_runtime.progress import Report

log = logging.getLogger("latentd")


class Tally:
    def __init__(self) -> None:
        self.counts = Counts()
        self.total_weight = 1.0
        self.report: Report = lambda share, note: None
        self._started = time.monotonic()
        self._weights: dict[int, float] = {}
        self._weight_done = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def advance(self, unit: int, weight: float, counts: Counts, share: float) -> None:
        """`share` of the shard or source numbered `unit` is now done."""
        self.counts = self.counts.plus(counts)
        self._weight_done += weight * share - self._weights.get(unit, 0)
        self._weights[unit] = weight * share
        note = f"{self.counts.rows:,} rows, {self.counts.rows / self.seconds:,.0f} a second"
        self.report(min(self._weight_done / self.total_weight, 1), note)

    def push(self, gateway: str, labels: dict[str, str], succeeded: bool) -> None:
        from prometheus_client import CollectorRegistry, Gauge, push_to_gateway

        registry = CollectorRegistry()
        for name, meaning, value in (
            ("written_rows", "Rows that this run wrote.", self.counts.rows),
            ("anomalies", "Rows that this run flagged.", self.counts.anomalies),
            ("bad_rows", "Rows that this run marked with an error.", self.counts.bad_rows),
            ("seconds", "How long this run took.", self.seconds),
            ("succeeded", "1 if this run ended without an error.", succeeded),
            ("end_timestamp_seconds", "When this run ended.", time.time()),
        ):
            Gauge(f"latentd_batch_{name}", meaning, registry=registry).set(value)
        try:
            push_to_gateway(gateway, "latentd_batch", registry, labels, timeout=10)
        except (OSError, ValueError) as error:  # the scores matter more than the metrics
            log.warning("the metrics could not be pushed: %s", error)
