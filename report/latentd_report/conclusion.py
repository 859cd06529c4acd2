"""What a report opens with, in plain words."""

from __future__ import annotations

import math
from typing import NamedTuple

from latentd_report.subject import Subject
from latentd_runtime import trained_rows

_FAR_MORE = 3  # times what chance explains
_NOTABLE_TRAINED_SHARE = 0.2


class Conclusion(NamedTuple):
    headline: str
    reading: str
    warnings: list[str]


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"


def conclude(subject: Subject) -> Conclusion:
    total, flagged, noun = len(subject.flagged), int(subject.flagged.sum()), subject.view.noun
    where = next(iter(subject.files)) if len(subject.files) == 1 else counted(len(subject.files), "file")
    how_many = f"{flagged:,} of {counted(total, noun)}" if flagged else f"None of {counted(total, noun)}"
    headline = f"{how_many} in {where} {'is' if flagged <= 1 else 'are'} flagged."
    if (incidents := subject.view.timeline()["incidents"]) is not None:
        headline += f" There {'is' if len(incidents) == 1 else 'are'} {counted(len(incidents), 'incident')}."

    by_chance = total * subject.rate
    # The threshold rests on a sample too.
    margin = 3 * math.sqrt(by_chance * (1 + total / subject.model.manifest.calibration.rows)) + 1
    chance = f"About {by_chance:,.0f}" if by_chance >= 1 else "Less than one"
    reading = (
        f"{chance} would be by chance if all were normal, at the model's false-alarm rate of {100 * subject.rate:g}%. "
    )
    if flagged <= by_chance + margin:
        reading += "So the count alone shows nothing wrong" + (
            ", though the most unusual may still be real." if flagged else "."
        )
    else:
        share = "most" if flagged > _FAR_MORE * by_chance else "some"
        reading += f"So {share} of the alarms are real, or else normal has changed since training."
    if flagged and len(subject.files) > 1:
        name, (rows, own) = max(subject.files.items(), key=lambda file: file[1][1])
        reading += f" {name} has the most: {own:,} of its {counted(rows, noun)}."
    return Conclusion(headline, reading, [*subject.view.warnings(subject), *_flattery(subject)])


def _flattery(subject: Subject) -> list[str]:
    share = trained_rows.share_trained_on(subject.history.get(trained_rows.FILE, b""), subject.every.hash)
    if share < _NOTABLE_TRAINED_SHARE:
        return []
    return [
        f"The model was trained on {'all' if share > 0.99 else f'about {share:.0%}'} of these {subject.view.noun}s, so "
        "the figures flatter it. New data will bring more false alarms."
    ]
