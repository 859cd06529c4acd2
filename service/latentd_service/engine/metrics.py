"""Prometheus metrics. They are plain numbers that only the event loop touches, because the client
library's locks and one-at-a-time histograms would cost as much as a small call does."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from latentd.results import Scores
from latentd.rows import Array
from latentd_runtime.model import Model
from latentd_runtime.stages import Stage

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384)
_P_VALUES = (0.0001, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_MOST_COLUMN_SERIES = 500
_TALLY_ROWS = 1024


class Histogram:
    def __init__(self, bounds: Sequence[float] = _SECONDS) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, value: float, times: int = 1) -> None:
        self._counts[bisect_left(self._bounds, value)] += times
        self._sum += value * times

    def observe_all(self, values: Array) -> None:
        for bucket, count in enumerate(np.bincount(np.searchsorted(self._bounds, values)).tolist()):
            self._counts[bucket] += count
        self._sum += float(values.sum())

    def exposed(self) -> tuple[list[tuple[str, float]], float]:
        return list(
            zip([*map(str, map(float, self._bounds)), "+Inf"], accumulate(self._counts), strict=True)
        ), self._sum


class ModelMetrics:
    """What is counted for one model name. It outlives the name's versions."""

    def __init__(self) -> None:
        self.model: Model | None = None
        self.calls: Counter[tuple[str, str]] = Counter()
        self.rows: Counter[str] = Counter()
        self.loads: Counter[str] = Counter()
        self.latency: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.queue_wait = Histogram()
        self.batch_rows = Histogram(_ROWS)
        self.p_values = Histogram(_P_VALUES)
        self.missing: Counter[str] = Counter()
        self.unseen: Counter[str] = Counter()
        self.anomalies = self.incidents = self.bad_rows = self.pending_rows = self.pending_limit = 0
        self.load_failed = False
        self._untallied: list[Scores] = []
        self._untallied_rows = 0

    def count_scores(self, scores: Scores) -> None:
        if scores.course:
            self.incidents += len(scores.course.opened_at)
        self._untallied.append(scores)
        self._untallied_rows += len(scores.score) + 1
        if self._untallied_rows >= _TALLY_ROWS or scores.heatmap is not None or scores.state:
            self.tally()

    def tally(self) -> None:
        if self._untallied:
            p_values = np.concatenate([scores.p_value for scores in self._untallied])
            scored = p_values[~np.isnan(p_values)]
            self.p_values.observe_all(scored)
            self.bad_rows += len(p_values) - len(scored)
            self.anomalies += int(np.concatenate([scores.anomaly for scores in self._untallied]).sum())
            self._untallied, self._untallied_rows = [], 0

    def count_gaps(self, stage: Stage, tensor: Array) -> None:
        gaps = self.model.kind.gaps(tensor) if self.model and self.model.graphs is stage.graphs else None
        for counter, counts in zip((self.missing, self.unseen), gaps or (), strict=False):
            for column, count in counts.items():
                if column in counter or len(counter) < _MOST_COLUMN_SERIES:
                    counter[column] += count

    def series(self) -> Iterator[tuple[str, Mapping[str, str], Any]]:
        self.tally()
        for (method, code), count in self.calls.items():
            yield "requests", {"method": method, "code": code}, count
        for name, label, values in (
            ("request_seconds", "method", self.latency),
            ("rows", "method", self.rows),
            ("model_loads", "outcome", self.loads),
            ("missing_values", "column", self.missing),
            ("unseen_values", "column", self.unseen),
        ):
            yield from ((name, {label: key}, value) for key, value in values.items())
        if self.loads:
            yield "model_load_failed", {}, self.load_failed
        if self.model is not None:
            model, calibration = self.model, self.model.manifest.calibration
            yield (
                "model_info",
                {"version": model.version, "device": model.device, "precision": model.manifest.precision},
                1,
            )
            yield "false_alarm_rate", {}, calibration.false_alarm_rate
            yield "calibration_rows", {}, calibration.rows
            yield "queue_wait_seconds", {}, self.queue_wait
            yield "batch_rows", {}, self.batch_rows
            yield "p_value", {}, self.p_values
            yield "anomalies", {}, self.anomalies
            yield "incidents", {}, self.incidents
            yield "bad_rows", {}, self.bad_rows
            yield "pending_rows", {}, self.pending_rows
            yield "pending_rows_limit", {}, self.pending_limit


_FAMILIES: dict[str, tuple[Any, str]] = {
    "requests": (CounterMetricFamily, "Calls, by method and gRPC status code."),
    "request_seconds": (HistogramMetricFamily, "Time from a call's arrival to its answer."),
    "queue_wait_seconds": (HistogramMetricFamily, "Time that work waited for the model."),
    "batch_rows": (HistogramMetricFamily, "Rows in each batch."),
    "rows": (CounterMetricFamily, "Rows answered."),
    "anomalies": (CounterMetricFamily, "Rows flagged."),
    "incidents": (CounterMetricFamily, "Incidents raised in series."),
    "bad_rows": (CounterMetricFamily, "Rows marked with an error instead of a score."),
    "p_value": (HistogramMetricFamily, "The p-values of scored rows."),
    "missing_values": (CounterMetricFamily, "Missing values in scored rows."),
    "unseen_values": (CounterMetricFamily, "Categories in scored rows that training never saw."),
    "pending_rows": (GaugeMetricFamily, "Rows queued or running."),
    "pending_rows_limit": (GaugeMetricFamily, "How many rows may be queued or running."),
    "model_info": (GaugeMetricFamily, "The version being served, and where it runs."),
    "false_alarm_rate": (GaugeMetricFamily, "The share of normal rows that the model is set to flag."),
    "calibration_rows": (GaugeMetricFamily, "How many normal rows the p-values rest on."),
    "model_loads": (CounterMetricFamily, "Attempts to load a model folder."),
    "model_load_failed": (GaugeMetricFamily, "1 while the model's folder holds something that can't be served."),
}


class Metrics:
    def __init__(self) -> None:
        # Calls that name no known model count under the empty name, so callers can't add labels.
        self.by_model: defaultdict[str, ModelMetrics] = defaultdict(ModelMetrics)
        self._process = ProcessCollector(namespace="latentd", registry=None)

    def readings(self) -> list[Metric]:
        """Of this worker."""
        families: dict[str, Any] = {}
        for model, metrics in self.by_model.items():
            for name, labels, value in metrics.series():
                if name not in families:
                    kind, meaning = _FAMILIES[name]
                    families[name] = kind(f"latentd_{name}", meaning, labels=["model", *labels])
                measured = value.exposed() if isinstance(value, Histogram) else [float(value)]
                families[name].add_metric([model, *labels.values()], *measured)
        has_gpu = Path("/dev/nvidiactl").exists()
        return [
            *families.values(),
            GaugeMetricFamily("latentd_gpu_present", "1 if the server can see an NVIDIA device.", has_gpu),
            GaugeMetricFamily("latentd_workers", "Processes that take calls.", 1),
            *self._process.collect(),
        ]
