"""A sketch of the rows that a model was trained on, so that a report can tell when it is shown them again."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array

FILE = "trained-rows.bin"  # in the model's history
_MOST_HASHES = 4096
_CHUNK_BYTES = 2**24
_FEWEST_COMPARED = 5


def row_hashes(tensor: Array) -> Array:
    """32 bits each: enough to recognise rows, and too few to stand for one."""
    flat = tensor.reshape(len(tensor), np.prod(tensor.shape[1:]))
    weights = np.random.PCG64(0).random_raw(flat.shape[1]) | np.uint64(1)
    hashes, step = np.empty(len(flat), np.uint32), max(1, _CHUNK_BYTES // (8 * flat.shape[1]))
    for start in range(0, len(flat), step):
        words = np.nan_to_num(flat[start : start + step].astype(np.float64) + 0.0, nan=-1e300).view(np.uint64)
        hashes[start : start + step] = ((words ^ (words >> np.uint64(32))) * weights).sum(1) >> np.uint64(32)
    return hashes


def sketch(tensor: Array) -> bytes:
    """The lowest hashes, which are a random sample of the rows."""
    return np.sort(row_hashes(tensor))[:_MOST_HASHES].astype("<u4").tobytes()


def share_trained_on(sketched: bytes, hashes: Array) -> float:
    """Of the rows with these hashes, beyond what new rows would match by repeating earlier ones."""
    known = np.frombuffer(sketched, "<u4")
    compared = hashes[hashes <= known[-1]] if len(known) == _MOST_HASHES else hashes
    distinct, counts = np.unique(known, return_counts=True)
    repeats = counts[counts > 1].sum() / max(len(known), 1)
    if len(compared) < _FEWEST_COMPARED or repeats > 0.8:
        return 0.0
    return max(0.0, float((np.isin(compared, distinct).mean() - repeats) / (1 - repeats)))
