"""`score`."""

from __future__ import annotations

import base64
import json
from typing import Any

from latentd.calls import DEFAULTS, Call, Cost, Operation, Options, Sizes, check_rate, index_of, rows_part
from latentd.errors import InvalidInput
from latentd.frames import records_of
from latentd.operations.arguments import choice, whole
from latentd.packing import pack
from latentd.results import (
    Scores,
    text_array,
)
from latentd.rows import Array
from latentd.wire.rows import read_rows, write_rows
from latentd.wire.scores import read_scores, write_scores


def score(
    rows: Any,
    *,
    explain: int = 0,
    heatmap: bool = False,
    boxes: bool = False,
    on_bad_row: str = "fail",
    false_alarm_rate: float | None = None,
    state: bytes | None = None,
) -> Call[Scores]:
    """How unusual each row is.

    `explain=K` adds up to K columns to blame, and `heatmap=True` a map for each image. `boxes=True` says
    where each flagged image is unusual, as left, top, right and bottom in its own pixels. With
    `on_bad_row="mark"`, a row that can't be read gets an `error` and the others are still scored.
    A series goes on from the `state` of an earlier result.
    """
    if state is not None and not isinstance(state, bytes):
        raise InvalidInput(f"state must be the bytes of an earlier result's .state, not {type(state).__name__}")
    packed, options = pack(rows), DEFAULTS
    if explain or heatmap or boxes or on_bad_row != "fail" or false_alarm_rate is not None:
        options = Options(
            explain=whole("explain", explain, 0, 2**31),
            heatmap=bool(heatmap),
            boxes=bool(boxes),
            mark_bad_rows=choice("on_bad_row", on_bad_row, "fail", "mark") == "mark",
            false_alarm_rate=None if false_alarm_rate is None else check_rate(false_alarm_rate),
        )
    return Call(SCORE, packed, len(packed), options, state=state, index=index_of(rows))


def _cost(call: Call[Scores], sizes: Sizes) -> Cost:
    options, values = call.options, sizes.row_values
    # A cause is a few messages, each as costly as many numbers.
    width = 4 + 32 * min(options.explain, values) + options.heatmap * values + 64 * options.boxes
    return Cost(
        width,
        16 * values if options.explain or options.boxes else values if options.heatmap or options.mark_bad_rows else 1,
    )


def _write_request(request: Any, call: Call[Scores]) -> None:
    write_rows(request.rows, call.rows)
    request.raw, request.regrouped = True, call.regrouped
    if (options := call.options) is not DEFAULTS:
        request.explain, request.heatmap, request.boxes = options.explain, options.heatmap, options.boxes
        request.mark_bad_rows = options.mark_bad_rows
        if options.false_alarm_rate is not None:
            request.false_alarm_rate = options.false_alarm_rate
    if call.state:
        request.state = call.state


def _read_request(request: Any) -> Call[Scores]:
    call = score(
        read_rows(request.rows),
        explain=request.explain,
        heatmap=request.heatmap,
        boxes=request.boxes,
        on_bad_row="mark" if request.mark_bad_rows else "fail",
        false_alarm_rate=request.false_alarm_rate if request.HasField("false_alarm_rate") else None,
        state=request.state or None,
    )
    call.regrouped = request.regrouped
    return call


def _arrays(scores: Scores) -> dict[str, Array]:
    arrays = {name: getattr(scores, name) for name in ("score", "p_value", "anomaly", "reconstruction_error")}
    if scores.causes is not None:
        arrays["causes"] = text_array([_JSON.encode([cause.as_json() for cause in row]) for row in scores.causes])
    if scores.heatmap is not None:
        arrays["heatmap"] = scores.heatmap
    if scores.boxes is not None:
        arrays["boxes"] = text_array([_JSON.encode([box._asdict() for box in row]) for row in scores.boxes])
    if scores.error is not None:
        arrays["error"] = text_array(scores.error)
    if scores.state is not None:
        arrays["state"] = text_array([base64.b64encode(scores.state).decode()])
        arrays["incidents"] = text_array([_JSON.encode(incident.as_json()) for incident in scores.incidents or ()])
    return arrays


def _records(scores: Scores) -> dict[str, Any]:
    columns = {name: getattr(scores, name).tolist() for name in ("score", "p_value", "anomaly", "reconstruction_error")}
    if scores.causes is not None:
        columns["causes"] = [[cause.as_json() for cause in row] for row in scores.causes]
    if scores.boxes is not None:
        columns["boxes"] = [[box._asdict() for box in row] for row in scores.boxes]
    columns |= {name: value for name in ("heatmap", "error") if (value := getattr(scores, name)) is not None}
    if scores.state is None:
        return {"results": records_of(columns)}
    incidents = [incident.as_json() for incident in scores.incidents or ()]
    return {"results": records_of(columns), "incidents": incidents, "state": scores.state}


_JSON = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))

SCORE = Operation(
    name="score",
    build=score,
    parameters={
        "explain": int,
        "heatmap": bool,
        "boxes": bool,
        "on_bad_row": str,
        "false_alarm_rate": float,
        "state": bytes,
    },
    part=rows_part,
    cost=_cost,
    write_request=_write_request,
    read_request=_read_request,
    write_response=write_scores,
    read_response=lambda response, call: read_scores(response, call.options),
    arrays=_arrays,
    records=_records,
)
