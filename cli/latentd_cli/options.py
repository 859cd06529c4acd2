"""Arguments and options that several commands share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from typer import Argument, Option

from latentd_files.locations import locate
from latentd_files.sources import FileOptions, Source

Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...", help="Files, folders, globs, s3://, gs:// or az:// URIs, or digits, mnist or fashion-mnist."
    ),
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
_FILE_OPTIONS = {
    "decimal": Annotated[
        Literal["point", "comma"] | None, Option(help="The decimal mark, for a text file that doesn't show it.")
    ],
    "encoding": Annotated[
        str | None, Option(metavar="NAME", help="For text that is not UTF-8, UTF-16 or Windows-1252.")
    ],
    "header_row": Annotated[
        int | None, Option(metavar="N", min=0, help="The row of column names, counted from 1; 0 for none.")
    ],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")],
    "format": Annotated[Literal["csv", "jsonl"] | None, Option(help="What - or a pipe carries. [default: csv]")],
}


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter called `files` becomes one option for each field of `FileOptions`."""
    parameters = dict(inspect.signature(command, eval_str=True).parameters)
    if parameters.pop("files", None) is None:
        return command
    for name, annotation in _FILE_OPTIONS.items():
        parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def expanded(**options: Any) -> None:
        files = FileOptions(**{name: options.pop(name) for name in _FILE_OPTIONS})
        command(files=files, **options)

    functools.update_wrapper(expanded, command, assigned=("__name__", "__doc__"))
    expanded.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    expanded.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return expanded


def sources(data: Sequence[str], files: FileOptions, outputs: Sequence[str] = ()) -> list[Source]:
    from latentd_training.named_data import find_data

    return find_data(data, [locate(folder) for folder in outputs], files)
