"""The commands, in the order that `--help` lists them."""

from __future__ import annotations

from typing import Annotated

import typer

import latentd
from latentd_cli.commands import batch, compare, demo, models, report, serve, train
from latentd_cli.options import with_file_options

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"latentd {latentd.__version__}")
        raise typer.Exit


@app.callback()
def _latentd(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train a variational autoencoder on normal data, and use it for alarms, codes and samples."""


for command in (
    demo.demo,
    train.train,
    models.calibrate,
    models.export,
    models.inspect,
    batch.score,
    batch.encode,
    batch.fill,
    batch.sample,
    batch.evaluate,
    compare.compare,
    report.report,
    serve.serve,
):
    app.command()(with_file_options(command))
