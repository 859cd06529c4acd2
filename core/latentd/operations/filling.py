"""`fill`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from latentd.calls import DEFAULTS, Call, Cost, Options, index_of
from latentd.operations.arguments import LARGEST_INDEX, LARGEST_SEED, whole
from latentd.operations.latent import RECONSTRUCT
from latentd.packing import pack
from latentd.results import UserRows
from latentd.wire.rows import read_rows, write_rows


def fill(rows: Any, seed: int | None = None, *, offset: int = 0) -> Call[UserRows]:
    """The rows with each gap filled, and every other cell as it is.

    A gap gets the best guess or, with a `seed`, a draw. Row i draws as number `offset + i`.
    """
    packed = pack(rows)
    options = DEFAULTS if seed is None else Options(seed=whole("seed", seed, 0, LARGEST_SEED))
    offset = whole("offset", offset, 0, LARGEST_INDEX - len(packed))
    return Call(FILL, packed, len(packed), options, offset=offset, index=index_of(rows))


def _write_request(request: Any, call: Call[UserRows]) -> None:
    request.raw = True
    write_rows(request.rows, call.rows)
    if call.options.seed is not None:
        request.seed, request.offset = call.options.seed, call.offset


def _read_request(request: Any) -> Call[UserRows]:
    return fill(read_rows(request.rows), request.seed if request.HasField("seed") else None, offset=request.offset)


FILL = replace(
    RECONSTRUCT,
    name="fill",
    build=fill,
    parameters={"seed": int, "offset": int},
    cost=lambda call, sizes: Cost(sizes.row_values, 4 * sizes.row_values),
    write_request=_write_request,
    read_request=_read_request,
)
