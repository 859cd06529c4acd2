"""`latentd compare`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from latentd_cli.options import Data, Device, FalseAlarmRate, Json, LabelColumn, Normal, sources
from latentd_files.sources import UNSTATED, FileOptions

if TYPE_CHECKING:
    from latentd_batch.comparing import Alarm, Comparison
    from latentd_runtime.comparison import Judgement

_LISTED_ALARMS = 10


def compare(
    old: Annotated[str, Argument(metavar="OLD", help="A model folder, or grpc://HOST:PORT/NAME.")],
    new: Annotated[str, Argument(metavar="NEW", help="The model that is to replace it.")],
    data: Data,
    label_column: LabelColumn = None,
    normal: Normal = None,
    false_alarm_rate: FalseAlarmRate = None,
    json: Json = False,
    files: FileOptions = UNSTATED,
    device: Device = "auto",
) -> None:
    """Show which alarms appear and vanish and, with labels, which model is better."""
    import msgspec

    from latentd_batch.comparing import compare_models
    from latentd_batch.models import open_model

    models = open_model(old, device), open_model(new, device)
    found = compare_models(*models, sources(data, files), label_column, normal or (), false_alarm_rate)
    print(msgspec.json.format(msgspec.json.encode(found)).decode() if json else _describe(found))


def _describe(found: Comparison) -> str:
    from latentd_cli.summaries import aligned

    sides = [
        (role, side.name, f"version {side.version}", f"flags {side.flagged:,} ({side.flagged / found.rows:.2%})")
        for role, side in (("old", found.old), ("new", found.new))
    ]
    sections = [
        f"{found.rows:,} rows, of which both models flag {found.flagged_by_both:,}\n{aligned(sides)}",
        _describe_alarms(found.appeared, "appear"),
        _describe_alarms(found.vanished, "vanish"),
        _describe_judgement(found.labelled) if found.labelled else "Without labels, neither can be called better.",
    ]
    return "\n\n".join(sections)


def _describe_alarms(alarms: list[Alarm], verb: str) -> str:
    from latentd_cli.summaries import aligned

    if not alarms:
        return f"Alarms that {verb}: none"
    has_labels = any(alarm.label for alarm in alarms)
    rows = [
        (alarm.source, alarm.row, f"{alarm.old_p_value:.2g}", f"{alarm.new_p_value:.2g}", alarm.label or "")
        for alarm in alarms[:_LISTED_ALARMS]
    ]
    more = f". These are the strongest {_LISTED_ALARMS}; --json lists all" * (len(alarms) > _LISTED_ALARMS)
    header = ("source", "row", "old p", "new p", "label" * has_labels)
    return f"Alarms that {verb}: {len(alarms):,}{more}\n{aligned([header, *rows])}"


def _describe_judgement(judged: Judgement) -> str:
    from latentd_cli.summaries import aligned

    def both(figure: str, form: str) -> list[str]:
        values = (getattr(side, figure) for side in (judged.old, judged.new))
        return ["undefined" if value is None else format(value, form) for value in values]

    true, false = (
        f"{change.appeared:,} appear, {change.vanished:,} vanish (p = {change.p_value:.2g})"
        for change in (judged.true_alarms, judged.false_alarms)
    )
    table = [
        ("", "old", "new", ""),
        ("AUROC", *both("auroc", ".4f"), ""),
        ("average precision", *both("average_precision", ".4f"), ""),
        ("recall", *both("recall", ".2%"), true),
        ("false alarms", *both("false_alarm_rate", ".2%"), false),
    ]
    if judged.auroc_gain_interval is None:
        conclusion = "Those are too few to tell which model is better."
    else:
        low, high = judged.auroc_gain_interval
        conclusion = f"The {judged.better} model is better" if judged.better else "Neither model is surely better"
        conclusion += (
            f": AUROC changes by {judged.auroc_gain:+.4f}, between {low:+.4f} and {high:+.4f} "
            f"with 95% confidence (p = {judged.p_value:.2g})."
        )
    heading = f"Of {judged.new.rows:,} rows with labels, {judged.new.anomalies:,} are anomalies"
    return f"{heading}\n{aligned(table)}\n{conclusion}"
