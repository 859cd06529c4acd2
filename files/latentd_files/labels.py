"""A block's labels, compared by value."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from latentd.rows import Array, Column, Table
from latentd.values import key_of, label_key, match_name, text_of
from latentd_files.blocks import Block


class Distinct(NamedTuple):
    """A column as its distinct values. Row i holds value `codes[i]`, and -1 is missing."""

    keys: list[str]
    texts: list[str]  # each value as it was first typed
    codes: Array

    def among(self, labels: Collection[str]) -> Array:
        """Which rows have one of these labels. The empty one stands for rows that have none."""
        keys = set(map(label_key, labels))
        found: Array = np.array([key in keys for key in (*self.keys, None)])[self.codes]
        return found

    def counts(self) -> Array:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.keys))


def distinct(column: Column, key_for: Callable[[object], str | None] = key_of) -> Distinct:
    if isinstance(column, np.ndarray):
        values, codes = np.unique(column, return_inverse=True)
        spellings = [text_of(value) for value in values]
    elif column.codes is not None:
        spellings, codes = [text_of(value) for value in column.values], column.codes
    else:
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(text_of(cell), len(seen)) for cell in column.values], np.intp)
        spellings = list(seen)
    used = np.bincount(codes[codes >= 0], minlength=len(spellings)).tolist()
    numbered: dict[str, int] = {}
    texts, renumbered = list[str](), [-1] * (len(spellings) + 1)
    for index, spelling in enumerate(spellings):
        if used[index] and (key := key_for(spelling)) is not None:
            if key not in numbered:
                numbered[key] = len(texts)
                texts.append(spelling.strip())
            renumbered[index] = numbered[key]
    return Distinct(list(numbered), texts, np.array(renumbered, np.intp)[codes])


def labels_of(block: Block, column: str | None, required: bool = True) -> Distinct | None:
    """The named column, or else the labels that come with the format. None if there are neither."""
    if (
        column
        and not required
        and isinstance(block.rows, Table)
        and not match_name(column, {**block.rows.columns, **block.typed})
    ):
        return None
    labels = block.column(column) if column else block.labels
    return None if labels is None else distinct(labels, label_key)
