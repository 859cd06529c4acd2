"""`sample`."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from latentd.calls import NO_ROWS, Call, Operation, Options
from latentd.errors import InvalidInput
from latentd.operations.arguments import LABEL, LARGEST_INDEX, LARGEST_SEED, choice, labels_for, whole
from latentd.operations.latent import drawing_cost, drawn_arrays, drawn_records, write_drawn
from latentd.packing import pack
from latentd.results import Samples
from latentd.rows import Array
from latentd.values import text_of
from latentd.wire.rows import read_rows, read_tensor, read_user_rows, read_value, write_rows, write_tensor, write_value

_GIVEN = dict[str, str | int | float | bool | None] | str


def sample(
    count: int = 1,
    *,
    seed: int | None = None,
    offset: int = 0,
    label: Any = None,
    like: Any = None,
    prior: str = "fitted",
    given: Mapping[Any, Any] | str | None = None,
) -> Call[Samples]:
    """New rows. Sample `offset + i` depends only on the model, the options and the seed.

    With `like`, sample n is a variation of its row `n % len(like)`. Every row has the values that
    `given` has for some columns.
    """
    count = whole("count", count, 0, 2**31)
    options = Options(
        # 53 bits survive any JSON parser.
        seed=secrets.randbits(53) if seed is None else whole("seed", seed, 0, LARGEST_SEED),
        prior=choice("prior", prior, "fitted", "normal"),
        given=() if given is None else _given(given),
    )
    rows = NO_ROWS if like is None else pack(like)
    if like is not None and not len(rows):
        raise InvalidInput("like must hold at least one row")
    offset = whole("offset", offset, 0, LARGEST_INDEX - count)
    return Call(SAMPLE, rows, count, options, labels_for(label, count), offset)


def _given(given: Any) -> tuple[tuple[str, float | str | None], ...]:
    """Text is JSON, from a protocol whose parameters can't nest."""
    with suppress(ValueError, RecursionError):
        given = json.loads(given) if isinstance(given, str) else given
    if not hasattr(given, "items"):
        raise InvalidInput('given must map columns to values, as {"mode": "idle"} does')
    cells: list[tuple[str, float | str | None]] = []
    for name, value in given.items():
        if isinstance(value, list | tuple | set | dict) or np.ndim(value):
            raise InvalidInput("given takes one value for it", column=text_of(name))
        cells.append((text_of(name), float(value) if isinstance(value, float) else text_of(value) or None))
    return tuple(cells)


def _write_request(request: Any, call: Call[Samples]) -> None:
    request.raw, request.count, request.offset = True, call.count, call.offset
    request.seed, request.prior = call.options.seed, call.options.prior
    request.labels.extend(call.labels)
    write_rows(request.like, call.rows)
    for name, value in call.options.given:
        write_value(request.given[name], value)


def _read_request(request: Any) -> Call[Samples]:
    return sample(
        request.count,
        seed=request.seed if request.HasField("seed") else None,
        offset=request.offset,
        label=request.labels[:] or None,
        like=read_rows(request.like) if request.HasField("like") else None,
        prior=request.prior or "fitted",
        given={name: read_value(value) for name, value in request.given.items()},
    )


def _write_response(response: Any, samples: Samples, raw: bool) -> None:
    write_drawn(response, samples, raw)
    write_tensor(response.latent, samples.latent, raw)
    response.seed = samples.seed


def _read_response(response: Any, call: Call[Samples]) -> Samples:
    rows, latent = read_user_rows(response.rows), read_tensor(response.latent).copy()
    return Samples(rows, latent, response.seed, response.model_version)


def _arrays(samples: Samples) -> dict[str, Array]:
    arrays = drawn_arrays(samples)
    arrays.setdefault("latent", samples.latent)
    arrays.setdefault("seed", np.array([samples.seed], np.uint64))
    return arrays


SAMPLE = Operation(
    name="sample",
    build=sample,
    rows_argument="like",
    parameters={"count": int, "seed": int, "offset": int, "prior": str, "given": _GIVEN, **LABEL},
    part=lambda call, start, stop: replace(call, offset=call.offset + start),
    cost=drawing_cost,
    write_request=_write_request,
    read_request=_read_request,
    write_response=_write_response,
    read_response=_read_response,
    arrays=_arrays,
    records=lambda samples: {**drawn_records(samples), "latent": samples.latent, "seed": samples.seed},
)
