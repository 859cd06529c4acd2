"""What a series remembers between calls: a run of bytes for each group, which only the model can read."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Mapping

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array, Cells, Rows, Table
from latentd.values import label_key, match_name

_MAGIC = b"latentd state 1\n"
_LENGTHS = struct.Struct("<II")


def pack(groups: Mapping[str, bytes]) -> bytes:
    parts = []
    for key, past in sorted(groups.items()):
        name = key.encode(errors="replace")
        parts += [_LENGTHS.pack(len(name), len(past)), name, past]
    body = b"".join(parts)
    return b"".join([_MAGIC, zlib.crc32(body).to_bytes(4), body])


def unpack(state: bytes | None) -> dict[str, bytes]:
    groups: dict[str, bytes] = {}
    if not state:
        return groups
    position = len(_MAGIC) + 4
    damaged = InvalidInput("the state is damaged, or is not one that latentd wrote")
    if state[:position] != _MAGIC + zlib.crc32(memoryview(state)[position:]).to_bytes(4):
        raise damaged
    while position + _LENGTHS.size <= len(state):
        name_length, past_length = _LENGTHS.unpack_from(state, position)
        past = position + _LENGTHS.size + name_length
        position = past + past_length
        groups[state[past - name_length : past].decode(errors="replace")] = state[past:position]
    if position != len(state):
        raise damaged
    return groups


def group_key(cell: object) -> str:
    """Groups compare by value, as labels do. Rows without one form the group "", as a lone series does."""
    return label_key(cell) or ""


def groups_of(rows: Rows, column: str) -> tuple[list[str], Array]:
    """The groups' keys, and each row's index among them."""
    name = match_name(column, rows.columns) if column and isinstance(rows, Table) else None
    if name is None or not isinstance(rows, Table):
        return [""], np.zeros(len(rows), np.intp)
    cells = rows.columns[name]
    if isinstance(cells, np.ndarray):
        distinct, codes = np.unique(cells, return_inverse=True)
        cells = Cells(list(distinct), codes)
    cells = cells.coded()
    values = [*cells.values, None]  # the last is for the code -1
    used, codes = np.unique(np.arange(len(cells)) if cells.codes is None else cells.codes, return_inverse=True)
    keys: dict[str, int] = {}
    indexes = [keys.setdefault(group_key(values[code]), len(keys)) for code in used.tolist()]
    return list(keys), np.array(indexes, np.intp)[codes]
