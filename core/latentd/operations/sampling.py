"""`sample`."""

from __future__ import annotations

import secrets
from dataclasses import replace
from typing import Any

import numpy as np

from latentd.calls import NO_ROWS, Call, Operation, Options
from latentd.errors import InvalidInput
from latentd.operations.arguments import LABEL, choice, labels_for, whole
from latentd.operations.latent import drawing_cost, drawn_arrays, drawn_records, write_drawn
from latentd.packing import pack
from latentd.results import Samples
from latentd.rows import Array
from latentd.wire.rows import read_rows, read_tensor, read_user_rows, write_rows, write_tensor

_LARGEST_INDEX = 2**63 - 1


def sample(
    count: int = 1,
    *,
    seed: int | None = None,
    offset: int = 0,
    label: Any = None,
    like: Any = None,
    prior: str = "fitted",
) -> Call[Samples]:
    """New rows. Sample `offset + i` depends only on the model, the options and the seed.

    With `like`, sample n is a variation of its row `n % len(like)`.
    """
    count = whole("count", count, 0, 2**31)
    options = Options(
        # 53 bits survive any JSON parser.
        seed=secrets.randbits(53) if seed is None else whole("seed", seed, 0, 2**64 - 1),
        prior=choice("prior", prior, "fitted", "normal"),
    )
    rows = NO_ROWS if like is None else pack(like)
    if like is not None and not len(rows):
        raise InvalidInput("like must hold at least one row")
    offset = whole("offset", offset, 0, _LARGEST_INDEX - count)
    return Call(SAMPLE, rows, count, options, labels_for(label, count), offset)


def _write_request(request: Any, call: Call[Samples]) -> None:
    request.raw, request.count, request.offset = True, call.count, call.offset
    request.seed, request.prior = call.options.seed, call.options.prior
    request.labels.extend(call.labels)
    write_rows(request.like, call.rows)


def _read_request(request: Any) -> Call[Samples]:
    return sample(
        request.count,
        seed=request.seed if request.HasField("seed") else None,
        offset=request.offset,
        label=request.labels[:] or None,
        like=read_rows(request.like) if request.HasField("like") else None,
        prior=request.prior or "fitted",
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
    parameters={"count": int, "seed": int, "offset": int, "prior": str, **LABEL},
    part=lambda call, start, stop: replace(call, offset=call.offset + start),
    cost=drawing_cost,
    write_request=_write_request,
    read_request=_read_request,
    write_response=_write_response,
    read_response=_read_response,
    arrays=_arrays,
    records=lambda samples: {**drawn_records(samples), "latent": samples.latent, "seed": samples.seed},
)
