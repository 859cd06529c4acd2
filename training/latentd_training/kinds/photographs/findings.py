"""What training tells of the images that it was given: the suspects, and how far the rate can be trusted."""

from __future__ import annotations

import csv
import io
import logging
from collections.abc import Sequence

import numpy as np

from latentd.rows import Array
from latentd_runtime.calibration import PValues, fit_calibration
from latentd_training.kinds.photographs.score import PatchScore

log = logging.getLogger("latentd")

SUSPECTS = "suspects.csv"  # in the model's history
_LISTED = 10
_CONFIDENCE = 0.9


def highest_rate(scores: Array, parts: Array, is_suspect: Array, rate: float) -> float:
    """The true rate is below this, nine times in ten, even if the suspects are good. Shots of a part count once."""
    from scipy.stats import beta

    count = len(np.unique(parts))
    calibration = fit_calibration(scores[~is_suspect], rate, has_light_tail=PatchScore.has_light_tail)
    flagged = count * float((PValues(calibration)(scores) <= rate).mean())
    return round(max(rate, float(beta.ppf(_CONFIDENCE, flagged + 1, count - flagged))), 4)


def suspects_file(places: Sequence[tuple[str, int]]) -> bytes:
    """With the verdicts filled in, `--feedback` reads it."""
    text = io.StringIO()
    # A spreadsheet would take some names for formulas, and ./ leaves a path as it is.
    rows = [("./" * name.startswith(tuple("=+-@\t\r")) + name, row, "") for name, row in places]
    csv.writer(text, lineterminator="\n").writerows([("source", "row", "verdict"), *rows])
    return text.getvalue().encode()


def tell(suspects: Sequence[tuple[str, int]], parts: int, rate: float, highest: float) -> None:
    if suspects:
        names = [f"{name} row {row}".strip() if row or not name else name for name, row in suspects[:_LISTED]]
        log.warning(
            "%d of the training images may not be good, so the model and its threshold were made without them. "
            "history/%s lists them all. The strangest:\n  %s",
            len(suspects),
            SUSPECTS,
            "\n  ".join(names),
        )
    log.log(
        logging.WARNING if highest > 5 * rate else logging.INFO,
        "the threshold aims at %g%% false alarms. It rests on %d different parts, which show only that the rate is "
        "under %.1f%%, with 90%% confidence%s",
        100 * rate,
        parts,
        100 * highest,
        ", should the suspects be good" * bool(suspects),
    )
