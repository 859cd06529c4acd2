"""Results to response messages and back."""

from __future__ import annotations

import json
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from google.protobuf.struct_pb2 import NULL_VALUE, Value

from latentd.calls import Call
from latentd.results import Cause, Codes, Decoded, ModelInfo, ModelList, Result, Samples, Scores
from latentd.wire import latent_service_pb2 as pb
from latentd.wire.rows import read_tensor, read_user_rows, write_tensor, write_user_rows


def write_response(response: Any, result: Result, raw: bool) -> None:
    if isinstance(result, Scores):
        _write_scores(response, result, raw)
    elif isinstance(result, ModelList):
        response.SetInParent()
        response.models.extend(pb.ModelInfo(**asdict(model)) for model in result.models)
    elif isinstance(result, ModelInfo):
        response.model.CopyFrom(pb.ModelInfo(**asdict(result)))
    elif isinstance(result, Codes):
        response.model_version = result.model_version
        write_tensor(response.mean, result.mean, raw)
        write_tensor(response.log_variance, result.log_variance, raw)
    else:
        response.model_version = result.model_version
        write_user_rows(response.rows, result.rows, raw)
        if isinstance(result, Samples):
            write_tensor(response.latent, result.latent, raw)
            response.seed = result.seed


def _write_scores(response: pb.ScoreResponse, scores: Scores, raw: bool) -> None:
    response.model_version = scores.model_version
    packed = response.packed if raw else pb.PackedScores()
    packed.score, packed.p_value = scores.score.tobytes(), scores.p_value.tobytes()
    packed.anomaly, packed.reconstruction_error = scores.anomaly.tobytes(), scores.reconstruction_error.tobytes()
    if not raw:
        # A list of numbers is, on the wire, just their bytes. That spares a Python object for each.
        response.MergeFromString(packed.SerializeToString())
        for causes in scores.causes or ():
            _write_causes(response.causes.add(), causes)
    elif scores.causes is not None:
        packed.causes = json.dumps(scores.causes, check_circular=False, separators=(",", ":"))
    if scores.heatmap is not None:
        write_tensor(response.heatmap, scores.heatmap, raw)
    if scores.error is not None:
        response.error.extend([error or "" for error in scores.error])


def _write_causes(row: pb.Causes, causes: list[Cause]) -> None:
    for cause in causes:
        message = row.causes.add(column=cause.column)
        _write_value(message.observed, cause.observed)
        _write_value(message.expected, cause.expected)


def _write_value(message: Value, value: float | str | None) -> None:
    if value is None:
        message.null_value = NULL_VALUE
    elif isinstance(value, str):
        message.string_value = value
    else:
        message.number_value = value


def read_response(response: Any, call: Call[Any]) -> Result:
    method = call.method
    if method == "score":
        return _read_scores(response, call)
    if method == "list_models":
        return ModelList([_read_info(model) for model in response.models])
    if method == "get_model":
        return _read_info(response.model)
    version = response.model_version
    # Arrays over a message's bytes are read-only, so callers get copies.
    if method == "encode":
        return Codes(read_tensor(response.mean).copy(), read_tensor(response.log_variance).copy(), version)
    rows = read_user_rows(response.rows)
    if method == "sample":
        return Samples(rows, read_tensor(response.latent).copy(), response.seed, version)
    return Decoded(rows, version)


def _read_scores(response: pb.ScoreResponse, call: Call[Any]) -> Scores:
    packed = response.packed
    scores = Scores(
        np.frombuffer(bytearray(packed.score), np.float32),
        np.frombuffer(bytearray(packed.p_value), np.float64),
        np.frombuffer(bytearray(packed.anomaly), np.bool_),
        np.frombuffer(bytearray(packed.reconstruction_error), np.float32),
        response.model_version,
    )
    if call.options.explain:
        scores.causes = [list(map(Cause._make, row)) for row in json.loads(packed.causes)]
    if call.options.heatmap:
        scores.heatmap = read_tensor(response.heatmap).copy()
    if call.options.mark_bad_rows:
        scores.error = [error or None for error in response.error]
    return scores


def _read_info(message: pb.ModelInfo) -> ModelInfo:
    values: list[Any] = [getattr(message, field.name) for field in fields(ModelInfo)]
    return ModelInfo(*[value[:] if hasattr(value, "extend") else value for value in values])
