"""`latentd report`."""

from __future__ import annotations

import gc
from typing import Annotated

from typer import Option

import latentd
from latentd_cli.options import Data, Device, LabelColumn, ModelFolder, Normal, sources
from latentd_files.sources import UNSTATED, FileOptions


def report(
    model: ModelFolder,
    data: Data,
    out: Annotated[str, Option("--out", metavar="FILE.html", help="The page to write.")],
    label_column: LabelColumn = None,
    normal: Normal = None,
    files: FileOptions = UNSTATED,
    device: Device = "auto",
) -> None:
    """Write one HTML page that shows the alarms, to review them, and what the model has learned."""
    from latentd_batch.outputs import output_file
    from latentd_report.kinds.choice import view_of
    from latentd_report.page import render
    from latentd_report.subject import gather
    from latentd_runtime.folder import read_history

    gc.set_threshold(500_000)  # causes come by the million, and scanning them for cycles would double the time
    inputs = sources(data, files)
    location, _ = output_file(out, ["html"], inputs)
    subject = gather(
        view_of(latentd.load(model, device=device)), read_history(model), inputs, label_column, normal or ()
    )
    location.write_bytes(render(subject).encode())
    print(f"Wrote {out}.")
