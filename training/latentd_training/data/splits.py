"""Which rows train, which validate and which calibrate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.calibration import FEWEST_ROWS

FEWEST_EXAMPLES = 12
_CALIBRATION_SHARE = 0.2
_MOST_CALIBRATION_ROWS = 5000  # or a twentieth of very many rows; more would barely steady a rate of 1%
_VALIDATION_SHARE = 0.04
_MOST_VALIDATION_ROWS = 2000
_BLOCKS = 10
_SHORTEST_BLOCK = 12
_FOLDS = 5
_FEW_ROWS = 500  # then a fold is half as large, since the rows that it takes away are missed more


class Split(NamedTuple):
    training: Array
    validation: Array
    calibration: Array


def split(count: int, labels: Array, generator: np.random.Generator) -> Split:
    """Held-out rows come in contiguous blocks. In a log, neighbours are near-duplicates, so a random
    hold-out would look more like the training rows than new rows do."""
    if count < FEWEST_EXAMPLES:
        raise InvalidInput(f"training needs at least {FEWEST_EXAMPLES} normal rows, and got {count}")
    held = max(FEWEST_ROWS, min(round(count * _CALIBRATION_SHARE), max(_MOST_CALIBRATION_ROWS, count // 20)))
    # Where classes come one after another, a block is a separate run of each, so fewer blocks keep the runs long.
    are_mixed = np.count_nonzero(np.diff(labels)) > count / _SHORTEST_BLOCK
    blocks = _BLOCKS if are_mixed else max(2, _BLOCKS // len(np.unique(labels)))
    rest, calibration = _hold_out(_interleaved(labels), held, blocks, generator)
    held = max(2, min(round(count * _VALIDATION_SHARE), _MOST_VALIDATION_ROWS))
    parts = *_hold_out(rest, held, blocks, generator), calibration
    # Class by class, or taking every nth row of a part could miss one.
    return Split(*(rows[np.argsort(labels[rows], kind="stable")] for rows in parts))


def folds_of(labels: Array) -> Array:
    """A fold for each row. Folds are made of contiguous blocks too."""
    count = len(labels)
    folds = 2 * _FOLDS if count < _FEW_ROWS else _FOLDS
    blocks = folds * int(np.clip(count // (folds * _SHORTEST_BLOCK * len(np.unique(labels))), 1, _BLOCKS))
    places = np.argsort(_interleaved(labels))
    return places * blocks // count % folds


def _interleaved(labels: Array) -> Array:
    """The rows, with each class spread evenly and in its own order, so that no block takes a whole class away."""
    places = np.empty(len(labels))
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        places[own] = (np.arange(len(own)) + 0.5) / len(own)
    return np.argsort(places, kind="stable")


def _hold_out(rows: Array, held: int, blocks: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """One block from each of several equal stretches, so that the whole of the data is represented."""
    blocks = int(np.clip(held // _SHORTEST_BLOCK, 2, blocks))
    is_held = np.zeros(len(rows), bool)
    for stretch, block in zip(
        np.array_split(np.arange(len(rows)), blocks), np.array_split(np.arange(held), blocks), strict=True
    ):
        start = generator.integers(len(stretch) - len(block) + 1)
        is_held[stretch[start : start + len(block)]] = True
    return rows[~is_held], rows[is_held]
