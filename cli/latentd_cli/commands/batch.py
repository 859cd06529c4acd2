"""`latentd score`, `encode`, `fill`, `sample` and `evaluate`."""

from __future__ import annotations

import json as json_module
import logging
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from latentd.errors import Error, InvalidInput
from latentd_cli.options import (
    AnyModel,
    Data,
    Device,
    FalseAlarmRate,
    Json,
    LabelColumn,
    Normal,
    Overwrite,
    sources,
)
from latentd_files.sources import UNSTATED, FileOptions, Source

if TYPE_CHECKING:
    from latentd_batch.jobs import Outputs
    from latentd_batch.task import Task

_OUT = Option("--out", metavar="OUT", help="A file, whose extension picks the format, a folder ending in /, or -.")
Out = Annotated[str, _OUT]
Keep = Annotated[
    list[str] | None, Option(metavar="COLUMN[=NAME]", help="Copy an input column to the output. Repeatable.")
]
Shard = Annotated[str | None, Option(metavar="I/N", help="Do the share of worker I of N, counting from 0.")]
Engine = Annotated[Literal["local", "ray"], Option(help="What runs the shards.")]
Pushgateway = Annotated[
    str | None, Option(metavar="URL", envvar="LATENTD_PUSHGATEWAY", help="Push the job's metrics here.")
]


def score(
    model: AnyModel,
    data: Data,
    out: Annotated[str | None, _OUT] = None,
    keep: Keep = None,
    explain: Annotated[int, Option(metavar="K", min=0, help="Add up to K columns to blame.")] = 0,
    heatmaps: Annotated[str | None, Option(metavar="DIR", help="Write an overlay for each flagged image.")] = None,
    boxes: Annotated[bool, Option("--boxes", help="Add where each flagged image is unusual, in its pixels.")] = False,
    incidents: Annotated[
        str | None, Option(metavar="FILE", help="For a series: write a row for each incident. - prints them.")
    ] = None,
    state: Annotated[
        str | None, Option(metavar="FILE", help="For a series: go on from this file if it exists, and replace it.")
    ] = None,
    false_alarm_rate: FalseAlarmRate = None,
    on_bad_row: Annotated[
        Literal["fail", "mark"], Option(help="Stop at a row that can't be read, or give it an error.")
    ] = "fail",
    files: FileOptions = UNSTATED,
    shard: Shard = None,
    engine: Engine = "local",
    overwrite: Overwrite = False,
    pushgateway: Pushgateway = None,
    device: Device = "auto",
) -> None:
    """Score each row, and flag the anomalies."""
    from latentd_batch.jobs import Outputs
    from latentd_batch.task import Task

    task = Task("score", tuple(keep or ()), explain, heatmaps, false_alarm_rate, on_bad_row, boxes=boxes)
    _run(
        model,
        sources(data, files, [out] if out else []),
        Outputs(out, incidents, state),
        task,
        device,
        engine,
        shard,
        overwrite,
        pushgateway,
    )


def encode(
    model: AnyModel,
    data: Data,
    out: Out,
    keep: Keep = None,
    files: FileOptions = UNSTATED,
    shard: Shard = None,
    engine: Engine = "local",
    overwrite: Overwrite = False,
    pushgateway: Pushgateway = None,
    device: Device = "auto",
) -> None:
    """Write each row's code."""
    from latentd_batch.jobs import Outputs
    from latentd_batch.task import Task

    task = Task("encode", tuple(keep or ()))
    _run(model, sources(data, files, [out]), Outputs(out), task, device, engine, shard, overwrite, pushgateway)


def fill(
    model: AnyModel,
    data: Data,
    out: Out,
    keep: Keep = None,
    seed: Annotated[int | None, Option(metavar="N", help="Draw each gap's value, in place of the best guess.")] = None,
    files: FileOptions = UNSTATED,
    shard: Shard = None,
    engine: Engine = "local",
    overwrite: Overwrite = False,
    pushgateway: Pushgateway = None,
    device: Device = "auto",
) -> None:
    """Fill the gaps of a table."""
    from latentd_batch.jobs import Outputs
    from latentd_batch.task import Task

    task = Task("fill", tuple(keep or ()), seed=seed)
    _run(model, sources(data, files, [out]), Outputs(out), task, device, engine, shard, overwrite, pushgateway)


def _run(
    model: str,
    data: list[Source],
    outputs: Outputs,
    task: Task,
    device: str,
    engine: str,
    shard: str | None,
    overwrite: bool,
    pushgateway: str | None,
) -> None:
    from latentd_batch.jobs import Execution, Job
    from latentd_cli.summaries import describe_outcome, warnings_of

    execution = Execution(device, engine, _share(shard), overwrite, pushgateway)
    with _until_the_reader_leaves(outputs):
        outcome = Job(model, data, outputs, task, execution).run()
        _say(describe_outcome(outcome, task.operation, outputs), outputs)
    for warning in warnings_of(outcome):
        logging.getLogger("latentd").warning("%s", warning)


@contextmanager
def _until_the_reader_leaves(outputs: Outputs) -> Iterator[None]:
    """A closed pipe, as `head` leaves it, ends the command quietly, unless that costs the user a file."""
    from latentd_files.pipes import is_pipe

    try:
        yield
    except BrokenPipeError:
        paths = [path for path in astuple(outputs) if path]
        if not any(map(is_pipe, paths)):
            raise
        if lost := [path for path in paths if not is_pipe(path)]:
            raise Error(f"the pipe was closed before the job was done, so {lost[0]} was not written") from None
        raise Exit from None


def _say(summary: str, outputs: Outputs) -> None:
    """On standard output, unless the rows go there."""
    from latentd_files.pipes import is_standard_output

    print(summary, file=sys.stderr if any(map(is_standard_output, astuple(outputs))) else sys.stdout)


def _share(shard: str | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    numbers = re.fullmatch(r"(\d+)/(\d+)", shard)
    if numbers is None or int(numbers[1]) >= int(numbers[2]):
        raise InvalidInput(f"--shard takes I/N with I from 0 to N - 1, such as 0/4; got {shard!r}")
    return int(numbers[1]), int(numbers[2])


def sample(
    model: AnyModel,
    count: Annotated[int, Option(metavar="N", min=1, help="How many rows to draw.")],
    out: Out,
    seed: Annotated[int | None, Option(metavar="N", help="Drawn fresh if omitted.")] = None,
    label: Annotated[str | None, Option("--label", metavar="LABEL", help="Draw this class.")] = None,
    like: Annotated[str | None, Option(metavar="DATA", help="Draw variations of these rows, in turn.")] = None,
    given: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Draw rows that have this value. Repeatable.")
    ] = None,
    prior: Annotated[Literal["fitted", "normal"], Option(help="Where codes are drawn from.")] = "fitted",
    files: FileOptions = UNSTATED,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Draw new rows or images."""
    from latentd_batch.jobs import Outputs
    from latentd_batch.models import open_model
    from latentd_batch.sampling import Drawing, write_samples

    drawing = Drawing(count, secrets.randbits(32) if seed is None else seed, label, prior, _values(given or []))
    with _until_the_reader_leaves(Outputs(out)):
        write_samples(
            open_model(model, device), drawing, sources([like], files) if like else [], out, overwrite, files.format
        )
        _say(f"Wrote {count:,} samples to {out}, with seed {drawing.seed}.", Outputs(out))


def _values(given: list[str]) -> dict[str, str]:
    """At the first equals sign, since a category may hold one: income=<=50K."""
    values = {}
    for name, equals, value in (text.partition("=") for text in given):
        if not (name and equals):
            raise InvalidInput(f"--given takes COLUMN=VALUE, such as mode=idle, and got {name + equals + value!r}")
        if name in values:
            raise InvalidInput("it is given twice", column=name)
        values[name] = value
    return values


def evaluate(
    model: AnyModel,
    data: Data,
    label_column: LabelColumn = None,
    normal: Normal = None,
    false_alarm_rate: FalseAlarmRate = None,
    json: Json = False,
    files: FileOptions = UNSTATED,
    device: Device = "auto",
) -> None:
    """Measure detection on labelled data."""
    from latentd_batch.evaluating import evaluate_sources
    from latentd_batch.models import open_model
    from latentd_cli.summaries import describe_evaluation

    figures = evaluate_sources(
        open_model(model, device), sources(data, files), label_column, normal or (), false_alarm_rate
    )
    print(json_module.dumps(asdict(figures), indent=2) if json else describe_evaluation(figures))
