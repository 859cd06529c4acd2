"""`encode`, `decode`, `reconstruct` and `interpolate`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from latentd.calls import DEFAULTS, Call, Cost, Operation, Options, Sizes, index_of, rows_part
from latentd.errors import InvalidInput
from latentd.frames import records_of
from latentd.operations.arguments import LABEL, labels_for, whole
from latentd.packing import pack
from latentd.results import Codes, Decoded, Samples, UserRows, text_array
from latentd.rows import Array
from latentd.wire.rows import read_rows, read_tensor, read_user_rows, write_rows, write_tensor, write_user_rows


def encode(rows: Any, *, label: Any = None) -> Call[Codes]:
    """Each row's code. A conditional model takes one `label`, or one for each row."""
    return _row_wise(ENCODE, rows, label)


def decode(latent: Any, *, label: Any = None) -> Call[UserRows]:
    """The row that each code stands for, without observation noise."""
    return _row_wise(DECODE, latent, label)


def reconstruct(rows: Any, *, label: Any = None) -> Call[UserRows]:
    """Each row, encoded and decoded again."""
    return _row_wise(RECONSTRUCT, rows, label)


def interpolate(rows: Any, steps: int = 10, *, label: Any = None) -> Call[UserRows]:
    """`steps` rows, evenly spaced along the latent path through two or more rows, ends included."""
    packed, steps = pack(rows), whole("steps", steps, 2, 2**31)
    if len(packed) < 2:
        raise InvalidInput(f"a path needs two rows or more, got {len(packed)}")
    return Call(INTERPOLATE, packed, steps, Options(steps=steps), labels_for(label, len(packed)))


def _row_wise(operation: Operation, rows: Any, label: Any) -> Call[Any]:
    packed = pack(rows)
    return Call(operation, packed, len(packed), DEFAULTS, labels_for(label, len(packed)), index=index_of(rows))


def _write_rows_request(request: Any, call: Call[Any]) -> None:
    request.raw = True
    request.labels.extend(call.labels)
    write_rows(request.rows, call.rows)


def _write_decode_request(request: Any, call: Call[Any]) -> None:
    if not isinstance(call.rows, np.ndarray):
        raise InvalidInput("codes must be an array of shape [rows, latent size]")
    request.raw = True
    request.labels.extend(call.labels)
    write_tensor(request.latent, call.rows)


def _write_interpolate_request(request: Any, call: Call[Any]) -> None:
    _write_rows_request(request, call)
    request.steps = call.options.steps


def _read_interpolate_request(request: Any) -> Call[UserRows]:
    steps = {"steps": request.steps} if request.HasField("steps") else {}
    return interpolate(read_rows(request.rows), **steps, label=request.labels[:] or None)


def _write_codes(response: Any, codes: Codes, raw: bool) -> None:
    response.model_version = codes.model_version
    write_tensor(response.mean, codes.mean, raw)
    write_tensor(response.log_variance, codes.log_variance, raw)


def _read_codes(response: Any, call: Call[Codes]) -> Codes:
    # Arrays over a message's bytes are read-only, so callers get copies.
    return Codes(read_tensor(response.mean).copy(), read_tensor(response.log_variance).copy(), response.model_version)


def drawing_cost(call: Call[Any], sizes: Sizes) -> Cost:
    return Cost(sizes.row_values + sizes.latent_size, sizes.row_values * sizes.effort_per_value)


def write_drawn(response: Any, result: Decoded | Samples, raw: bool) -> None:
    response.model_version = result.model_version
    write_user_rows(response.rows, result.rows, raw)


def drawn_arrays(result: Decoded | Samples) -> dict[str, Array]:
    rows = result.rows if isinstance(result.rows, dict) else {"rows": result.rows}
    return {name: text_array(array.tolist()) if array.dtype == object else array for name, array in rows.items()}


def drawn_records(result: Decoded | Samples) -> dict[str, Any]:
    rows = result.rows
    return {
        "results": records_of({name: column.tolist() for name, column in rows.items()})
        if isinstance(rows, dict)
        else list(rows)
    }


ENCODE = Operation(
    name="encode",
    build=encode,
    parameters=LABEL,
    part=rows_part,
    cost=lambda call, sizes: Cost(2 * sizes.latent_size, 1),
    write_request=_write_rows_request,
    read_request=lambda request: encode(read_rows(request.rows), label=request.labels[:] or None),
    write_response=_write_codes,
    read_response=_read_codes,
    arrays=lambda codes: {"mean": codes.mean, "log_variance": codes.log_variance},
    records=lambda codes: {
        "results": records_of({"mean": codes.mean.tolist(), "log_variance": codes.log_variance.tolist()})
    },
)
RECONSTRUCT = Operation(
    name="reconstruct",
    build=reconstruct,
    parameters=LABEL,
    part=rows_part,
    cost=drawing_cost,
    write_request=_write_rows_request,
    read_request=lambda request: reconstruct(read_rows(request.rows), label=request.labels[:] or None),
    write_response=write_drawn,
    read_response=lambda response, call: Decoded(read_user_rows(response.rows), response.model_version),
    arrays=drawn_arrays,
    records=drawn_records,
)
DECODE = replace(
    RECONSTRUCT,
    name="decode",
    build=decode,
    rows_argument="latent",
    write_request=_write_decode_request,
    read_request=lambda request: decode(read_tensor(request.latent), label=request.labels[:] or None),
)
INTERPOLATE = replace(
    RECONSTRUCT,
    name="interpolate",
    build=interpolate,
    parameters={"steps": int, **LABEL},
    part=None,
    write_request=_write_interpolate_request,
    read_request=_read_interpolate_request,
)
