"""Arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from latentd_files.sources import Source

Data = Annotated[
    list[str], Argument(metavar="DATA...", help="Files, folders, globs, s3:// URIs, or digits, mnist or fashion-mnist.")
]
ModelFolder = Annotated[str, Argument(metavar="MODEL", help="A model folder.")]
AnyModel = Annotated[
    str, Argument(metavar="MODEL", help="A model folder, grpc://HOST:PORT/NAME or grpcs://HOST:PORT/NAME.")
]
NewModel = Annotated[str, Option("--out", metavar="MODEL", help="The model folder to write.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the model runs.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the model, or the other job, that is at --out.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
LabelColumn = Annotated[str | None, Option(metavar="COLUMN", help="The column of labels. It is never a feature.")]
Normal = Annotated[list[str] | None, Option(metavar="LABEL", help="A label that counts as normal. Repeatable.")]
FalseAlarmRate = Annotated[
    float | None, Option(metavar="R", help="The share of normal rows to flag, in place of the model's own.")
]
Decimal = Annotated[
    Literal["point", "comma"] | None, Option(help="The decimal mark, for a text file that doesn't show it.")
]


def sources(data: Sequence[str], outputs: Sequence[str] = ()) -> list[Source]:
    from latentd_files.locations import locate
    from latentd_training.named_data import find_data

    return find_data(data, [locate(folder) for folder in outputs])
