"""`latentd calibrate`, `export` and `inspect`."""

from __future__ import annotations

from typing import Annotated, Literal

from typer import Option

import latentd
from latentd.calls import check_rate
from latentd.errors import InvalidInput, needs_extra
from latentd_cli.options import (
    AnyModel,
    Data,
    Device,
    FalseAlarmRate,
    Json,
    ModelFolder,
    NewModel,
    Overwrite,
    sources,
)
from latentd_files.sources import UNSTATED, FileOptions


def calibrate(
    model: ModelFolder,
    data: Data,
    out: NewModel,
    false_alarm_rate: FalseAlarmRate = None,
    overwrite: Overwrite = False,
    files: FileOptions = UNSTATED,
    device: Device = "auto",
) -> None:
    """Set the threshold anew, from normal rows that the model was not trained on."""
    from latentd_cli.summaries import describe_calibration
    from latentd_runtime.folder import check_destination, read_history, write_folder
    from latentd_runtime.provenance import read_provenance, record_of, step_to
    from latentd_runtime.recalibration import recalibrated

    check_destination(out, overwrite)
    rate = None if false_alarm_rate is None else check_rate(false_alarm_rate)
    loaded = latentd.load(model, device=device)
    written = recalibrated(loaded, sources(data, files), rate)
    steps = [*read_provenance(model, loaded.version), step_to(written, "calibrated", data, loaded.files)]
    write_folder(out, written, read_history(model), overwrite, record_of(steps))
    print(
        f"Wrote {out}, version {written.version}.\nBefore: {describe_calibration(loaded.manifest)}\nNow:  "
        f"  {describe_calibration(written.manifest)}"
    )


def export(
    model: ModelFolder,
    out: NewModel,
    precision: Annotated[Literal["fp32", "int8"], Option(help="int8 scores faster on a CPU.")] = "fp32",
    data: Annotated[
        list[str] | None, Option("--data", metavar="DATA", help="For int8: normal rows that were not trained on.")
    ] = None,
    overwrite: Overwrite = False,
    files: FileOptions = UNSTATED,
) -> None:
    """Write a copy to ship, without the training history and the verdicts."""
    from latentd_runtime.folder import check_destination, write_folder
    from latentd_runtime.provenance import read_provenance, record_of, step_to
    from latentd_runtime.recalibration import normal_tensors

    check_destination(out, overwrite)
    if (precision == "int8") != bool(data):
        raise InvalidInput("--precision int8 and --data, with normal rows that were not trained on, go together")
    loaded = latentd.load(model, device="cpu")
    written, steps = loaded.files, read_provenance(model, loaded.version)
    if data:
        with needs_extra("cpu,train"):
            from latentd_export.quantisation import quantised

        written = quantised(loaded, normal_tensors(loaded, sources(data, files)))
        steps.append(step_to(written, "quantised", data, loaded.files))
    write_folder(out, written, {}, overwrite, record_of(steps))
    print(f"Wrote {out}, version {written.version}, in {written.manifest.precision}.")


def inspect(model: AnyModel, json: Json = False) -> None:
    """Show where a model came from, and its schema, layers, settings and calibration."""
    import msgspec

    from latentd_batch.models import is_remote, open_model
    from latentd_cli.summaries import describe_fields, describe_model, model_facts
    from latentd_runtime.folder import read_folder
    from latentd_runtime.provenance import read_provenance

    if is_remote(model):
        facts = msgspec.to_builtins(open_model(model).info())
        text = describe_fields(facts)
    else:
        files = read_folder(model)
        steps = read_provenance(model, files.version)
        facts, text = model_facts(files) | {"provenance": steps}, describe_model(files, steps)
    print(msgspec.json.format(msgspec.json.encode(facts)).decode() if json else text)
