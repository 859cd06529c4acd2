"""`latentd train`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Literal

from typer import Option

from latentd_cli.options import Data, Device, LabelColumn, NewModel, Normal, Overwrite
from latentd_files.sources import UNSTATED, FileOptions

Columns = list[str] | None


def train(
    data: Data,
    out: NewModel,
    overwrite: Overwrite = False,
    from_model: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Reuse this model's schema and settings.")
    ] = None,
    config: Annotated[
        str | None, Option(metavar="FILE.toml", help="Read settings from a file. Options win over it.")
    ] = None,
    feedback: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="Reviewed rows to learn from, with a column verdict: anomaly or normal. "
            "For photographs, also a folder with anomaly/ and normal/. Repeatable.",
        ),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from where this command was interrupted.")] = False,
    label_column: LabelColumn = None,
    normal: Normal = None,
    ignore: Annotated[Columns, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")] = None,
    categorical: Annotated[Columns, Option(metavar="COLUMN", help="Treat a column as categories. Repeatable.")] = None,
    numeric: Annotated[Columns, Option(metavar="COLUMN", help="Treat a column as numbers. Repeatable.")] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="VALUE", help="A value that means missing. Repeatable.")
    ] = None,
    range: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LOW:HIGH", help="A value outside is an alarm. Either end may be empty. Repeatable."),
    ] = None,
    weight_column: Annotated[str | None, Option(metavar="COLUMN", help="How much each row counts.")] = None,
    time: Annotated[
        str | None,
        Option(metavar="auto|none|COLUMN", help="What puts rows in order, as a series. [default: auto]"),
    ] = None,
    group: Annotated[str | None, Option(metavar="COLUMN", help="The machine, host or customer of a row.")] = None,
    files: FileOptions = UNSTATED,
    on_bad_row: Annotated[
        Literal["fail", "skip", "mark"] | None,
        Option(help="skip, or mark, trains without the rows that can't be read. [default: fail]"),
    ] = None,
    arch: Annotated[
        Literal["auto", "mlp", "conv", "features"] | None, Option(help="The network. [default: auto]")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="For --arch features: a Hugging Face name or a folder.")
    ] = None,
    image_size: Annotated[str | None, Option(metavar="HxW", help="The size that images are resized to.")] = None,
    hidden: Annotated[
        str | None, Option(metavar="400,200", help="The layers' widths; for conv, their channels.")
    ] = None,
    latent: Annotated[int | None, Option(metavar="N", help="The size of a code.")] = None,
    beta: Annotated[float | None, Option(metavar="B", help="The weight of the KL term, after its warm-up.")] = None,
    plain: Annotated[bool | None, Option("--plain", help="An ordinary autoencoder: no sampling, no KL term.")] = None,
    conditional: Annotated[bool | None, Option("--conditional", help="Condition on the labels.")] = None,
    likelihood: Annotated[
        Literal["auto", "gaussian", "bernoulli"] | None, Option(help="For numbers and pixels. [default: auto]")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="The most passes over the data.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Rows in each step.")] = None,
    learning_rate: Annotated[float | None, Option(metavar="R", help="At its peak.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The same seed gives the same model. [default: 0]")] = None,
    tensorboard: Annotated[str | None, Option(metavar="DIR", help="Write events for TensorBoard here.")] = None,
    score: Annotated[
        Literal["auto", "reconstruction", "elbo"] | None, Option(help="The anomaly score. [default: auto]")
    ] = None,
    false_alarm_rate: Annotated[
        float | None, Option(metavar="R", help="The share of normal rows to flag. [default: 0.01]")
    ] = None,
    device: Device = "auto",
) -> None:
    """Train a model on normal data."""
    options = {**locals(), **asdict(files)}
    del options["files"]
    from latentd_cli.summaries import describe_training
    from latentd_training import train

    print(describe_training(train(**options), out))
