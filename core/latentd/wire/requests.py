"""Calls to request messages and back."""

from __future__ import annotations

from typing import Any, cast

from latentd import operations
from latentd.calls import NO_ROWS, Call
from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd.wire.rows import read_rows, read_tensor, write_rows, write_tensor

# A call's method, which is also its field in a stream's item, and its RPC.
RPC_NAMES = {
    "score": "Score",
    "encode": "Encode",
    "decode": "Decode",
    "reconstruct": "Reconstruct",
    "interpolate": "Interpolate",
    "sample": "Sample",
    "get_model": "GetModel",
    "list_models": "ListModels",
}


def write_request(request: Any, call: Call[Any], model: str, version: str) -> None:
    method, options = call.method, call.options
    request.SetInParent()
    if method == "list_models":
        return
    request.model, request.version = model, version
    if method == "get_model":
        return
    request.raw = True
    if call.labels:
        request.labels.extend(call.labels)
    if method == "decode":
        if not hasattr(call.rows, "dtype"):
            raise InvalidInput("codes must be an array of shape [rows, latent size]")
        write_tensor(request.latent, cast(Array, call.rows))
    else:
        write_rows(request.like if method == "sample" else request.rows, call.rows)
    if method == "score":
        request.explain, request.heatmap = options.explain, options.heatmap
        request.mark_bad_rows = options.mark_bad_rows
        if options.false_alarm_rate is not None:
            request.false_alarm_rate = options.false_alarm_rate
    elif method == "interpolate":
        request.steps = options.steps
    elif method == "sample":
        request.count, request.offset = call.count, call.offset
        request.seed, request.prior = options.seed, options.prior


def read_request(method: str, request: Any) -> Call[Any]:
    if method == "score":
        return operations.score(
            read_rows(request.rows),
            explain=request.explain,
            heatmap=request.heatmap,
            on_bad_row="mark" if request.mark_bad_rows else "fail",
            false_alarm_rate=request.false_alarm_rate if request.HasField("false_alarm_rate") else None,
        )
    if method in ("get_model", "list_models"):
        return Call(method, NO_ROWS, 0)
    label = request.labels[:] or None
    if method == "decode":
        return operations.decode(read_tensor(request.latent), label=label)
    if method == "sample":
        return operations.sample(
            request.count,
            seed=request.seed if request.HasField("seed") else None,
            offset=request.offset,
            label=label,
            like=read_rows(request.like) if request.HasField("like") else None,
            prior=request.prior or "fitted",
        )
    rows = read_rows(request.rows)
    if method == "interpolate":
        return operations.interpolate(rows, request.steps if request.HasField("steps") else 10, label=label)
    if method == "encode":
        return operations.encode(rows, label=label)
    return operations.reconstruct(rows, label=label)
