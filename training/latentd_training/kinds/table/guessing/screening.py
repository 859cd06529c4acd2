"""Whether a model's own samples need screening by its score, as where many numbers are tightly related."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import DRAWER
from latentd_runtime.kinds.table.guessing.learned import STRANGE
from latentd_runtime.model import Model

_TRIED_ROWS = 2000
_TOLERATED = 2 * STRANGE


def with_screening(files: ModelFiles) -> ModelFiles:
    """Only so many strange rows are drawn again that as many are left as among real rows, whose tails they are."""
    if DRAWER not in files.graphs:
        return files
    model, learned = Model(files, device="cpu"), files.manifest.guessing
    assert learned is not None
    scores = model.score(model.sample(_TRIED_ROWS, seed=0).rows, on_bad_row="mark")
    strange = float((scores.p_value <= STRANGE).mean())
    if strange <= _TOLERATED:
        return files
    kept = STRANGE / (1 - STRANGE) * (1 - strange) / strange
    learned = msgspec.structs.replace(learned, redrawn=round(1 - kept, 3))
    return replace(files, manifest=msgspec.structs.replace(files.manifest, guessing=learned))
