"""What the commands print."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec

from latentd.values import listing
from latentd_runtime.calibration import PValues
from latentd_runtime.folder import ModelFiles
from latentd_runtime.manifest import Manifest

if TYPE_CHECKING:
    from latentd_batch.jobs import Outcome, Outputs
    from latentd_runtime.evaluation import Evaluation, IncidentFigures
    from latentd_runtime.model import Model
    from latentd_runtime.provenance import Step


_DONE = {"score": "Scored", "encode": "Encoded", "fill": "Filled the gaps of"}
_FAR_MORE = 3  # times the false-alarm rate


def aligned(rows: Iterable[Sequence[object]]) -> str:
    # A name from a file must not be able to drive the terminal.
    cells = [["".join(c if c.isprintable() else "?" for c in str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def describe_fields(fields: Mapping[str, Any]) -> str:
    shown = ((name, ", ".join(map(str, value)) if isinstance(value, list) else value) for name, value in fields.items())
    return aligned((name.replace("_", " "), value) for name, value in shown if value not in (None, ""))


def describe_input(manifest: Manifest) -> str:
    heading, entries, _ = manifest.schema.summary()
    return f"{heading}\n{aligned(entries)}".rstrip()


def describe_calibration(manifest: Manifest) -> str:
    calibration = manifest.calibration
    rate = calibration.false_alarm_rate
    text = manifest.schema.summary().threshold_scope + (
        f"a score from {PValues(calibration).threshold(rate):.4g} up is an anomaly, for {100 * rate:g}% false "
        f"alarms; set on {calibration.rows:,} normal rows"
    )
    return text + (", so few that the threshold is extrapolated" if (calibration.rows + 1) * rate < 1 else "")


def describe_training(model: Model, out: str) -> str:
    facts, taught = model.manifest.training, ""
    if "rejected_alarms" in facts:
        taught = f"Verdicts: {facts['confirmed_anomalies']:,} anomaly, {facts['rejected_alarms']:,} normal.\n"
    return (
        f"{describe_input(model.manifest)}\n"
        f"Trained {facts['arch']} on {facts['rows']:,} rows for {facts['epochs']:g} epochs, with "
        f"codes of {model.manifest.latent_size}.\n"
        f"{taught}"
        f"Calibrated: {describe_calibration(model.manifest)}.\n"
        f"Wrote {out}, version {model.version}."
    )


def model_facts(files: ModelFiles) -> dict[str, Any]:
    """`model.json`, less its long arrays."""
    manifest, calibration = files.manifest, files.manifest.calibration
    facts = {
        name: value
        for name, value in msgspec.structs.asdict(manifest).items()
        if name not in ("prior", "marginals", "series", "fleet")
    }
    facts["calibration"] = {
        "false_alarm_rate": calibration.false_alarm_rate,
        "rows": calibration.rows,
        "threshold": PValues(calibration).threshold(calibration.false_alarm_rate),
    }
    parameters = sum(layer.parameters for layer in manifest.layers)
    return {
        "name": files.name,
        "version": files.version,
        "parameters": parameters,
        "prior_components": len(manifest.prior),
        **facts,
    }


def curl_line(files: ModelFiles) -> str:
    row, route = files.manifest.schema.example_row(), f"localhost:8080/v1/models/{quote(files.name, safe='')}"
    if isinstance(row, Path):
        return shlex.join(["curl", f"{route}/score", "-F", f"rows=@{row}"])
    method, body = ("sample", {"count": 1}) if row is None else ("score", {"rows": [row], "explain": 1})
    return shlex.join(["curl", f"{route}/{method}", "-d", json.dumps(body)])


def _describe_step(step: Step) -> tuple[str, str, str]:
    text = f"{step.action} on {', '.join(step.data) or 'rows in memory'}"
    text += f", with verdicts from {', '.join(step.feedback)}" * bool(step.feedback)
    text += f", from {step.parent} (version {step.parent_version})" * bool(step.parent_version)
    return f"{step.time:%Y-%m-%d %H:%M:%S} UTC", step.version, text


def describe_model(files: ModelFiles, steps: Sequence[Step] = ()) -> str:
    manifest, facts = files.manifest, model_facts(files)
    layers = [
        (layer.name, layer.kind, "x".join(map(str, layer.shape)), f"{layer.parameters:>10,}")
        for layer in manifest.layers
    ]
    sections = [
        f"{files.name}, version {files.version}, in {manifest.precision}\nOperations: {', '.join(manifest.operations)}",
        f"Made, latest first:\n{aligned(map(_describe_step, reversed(steps)))}" if steps else "Made: not recorded",
        describe_input(manifest),
        f"Labels: {listing(manifest.labels.classes)}" * bool(manifest.labels.classes),
        "Layers:\n"
        + aligned(
            [("name", "kind", "output", "parameters"), *layers, ("total", "", "", f"{facts['parameters']:>10,}")]
        ),
        "Settings:\n" + describe_fields(manifest.settings),
        "Training:\n" + describe_fields({**manifest.training, "prior_components": len(manifest.prior)}),
        f"Calibration: {describe_calibration(manifest)}.",
        f"Once it is served:\n  {curl_line(files)}",
    ]
    return "\n\n".join(filter(None, sections))


def describe_outcome(outcome: Outcome, operation: str, outputs: Outputs) -> str:
    counts = outcome.counts
    text = f"{_DONE[operation]} {counts.rows:,} rows"
    if operation == "score":
        noun = "anomaly" if counts.anomalies == 1 else "anomalies"
        text += f": {counts.anomalies:,} {noun} ({counts.anomalies / max(counts.rows, 1):.2%})"
        text += f", {counts.bad_rows:,} bad rows" * bool(counts.bad_rows)
    if outcome.findings:
        incidents = outcome.findings.incidents
        still_open = sum(incident.open for incident in incidents)
        text += f", and {len(incidents):,} incident{'s' * (len(incidents) != 1)}"
        text += f" ({still_open:,} still open)" * bool(still_open)
    text += (
        f". This run did {outcome.rows_now:,} in {outcome.seconds:.1f} s "
        f"({outcome.rows_now / outcome.seconds:,.0f} a second)."
    )
    if not outcome.complete:
        return f"{text}\n{outputs.rows} still waits for other workers' shards."
    written = [path for path in (outputs.rows, outputs.incidents, outputs.state) if path and path != "-"]
    return text + f"\nWrote {', '.join(written)}." * bool(written)


def warnings_of(outcome: Outcome) -> Iterator[str]:
    counts, rate = outcome.counts, outcome.false_alarm_rate
    by_chance = counts.rows * rate
    if outcome.findings is None and counts.anomalies > _FAR_MORE * by_chance + 5 * math.sqrt(by_chance) + 5:
        advice = "--heatmaps DIR shows where. "
        if outcome.has_columns:
            advice = "--explain 1 shows which columns. Each row was judged alone. "
            advice += "For a log, train and score with its time column; otherwise, "
        yield (
            f"{counts.anomalies / counts.rows:.0%} of the rows are flagged, where chance explains {100 * rate:g}%. "
            f"Either they hold that many anomalies, or normal has drifted since training: {advice}"
            "latentd calibrate or train --from learns a new normal"
        )
    if outcome.findings and (late := outcome.findings.late_rows):
        yield f"{late:,} rows are older than the latest that their series had seen, so they were judged as late"


def describe_evaluation(figures: Evaluation) -> str:
    def shown(value: float | None, form: str) -> str:
        return "undefined" if value is None else format(value, form)

    return (
        f"{figures.rows:,} rows, of which {figures.anomalies:,} are anomalies and {figures.flagged:,} were flagged\n"
        + aligned(
            [
                ("AUROC", shown(figures.auroc, ".4f")),
                ("average precision", shown(figures.average_precision, ".4f")),
                ("false alarms", shown(figures.false_alarm_rate, ".2%")),
                ("recall", shown(figures.recall, ".2%")),
                ("precision", shown(figures.precision, ".2%")),
                *_incident_lines(figures.incidents),
            ]
        )
    )


def _incident_lines(figures: IncidentFigures | None) -> list[tuple[str, str]]:
    if figures is None:
        return []
    delay = "undefined" if figures.median_delay is None else f"{figures.median_delay:g} rows"
    return [
        ("stretches found", f"{figures.found:,} of {figures.stretches:,}"),
        ("false incidents", f"{figures.false:,} of {figures.raised:,}"),
        ("median delay", delay),
    ]
