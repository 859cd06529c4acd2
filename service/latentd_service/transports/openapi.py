"""The OpenAPI description of the plain routes, with each model's own columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias
from urllib.parse import quote

import msgspec

import latentd
from latentd.calls import Operation
from latentd.operations import ENCODE, OPERATIONS, SAMPLE, SCORE
from latentd.results import Box, ModelInfo

Schema: TypeAlias = dict[str, Any]

_NUMBER: Schema = {"type": "number"}
_TEXT: Schema = {"type": "string"}
_BASE64: Schema = {"type": "string", "contentEncoding": "base64"}
_VALUE: Schema = {"type": ["number", "string", "boolean", "null"]}
_ERROR = {
    "description": "The cause, in words.",
    "content": {
        "application/json": {"schema": {"type": "object", "properties": {"error": _TEXT}, "required": ["error"]}}
    },
}


def route_of(model: str, operation: str) -> str:
    return f"/v1/models/{quote(model, safe='')}/{operation}"


def describe(models: Sequence[ModelInfo]) -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {"title": "latentd", "version": latentd.__version__},
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
        "paths": {
            route_of(model.name, name): {"post": _described(model, OPERATIONS[name])}
            for model in models
            for name in model.operations
        },
    }


def _described(model: ModelInfo, operation: Operation) -> Schema:
    argument = operation.rows_argument
    options = {name: msgspec.json.schema(kind) for name, kind in operation.parameters.items()}
    row = _array([model.latent_size]) if argument == "latent" else _row(model)
    request = _object({argument: _list(row), **options}, [argument] * (argument != "like")) | {
        "additionalProperties": False
    }
    bodies = {"application/json": {"schema": request}}
    if _takes_files(model) and argument != "latent":
        upload = _object({argument: _list({"type": "string", "format": "binary"}), **options}, [argument])
        bodies["multipart/form-data"] = {"schema": upload}
    answer = _object({"model_version": _TEXT, **_answer(model, operation)}, ["model_version", "results"])
    return {
        "operationId": f"{model.name}_{operation.name}",
        "tags": [model.name],
        "summary": (operation.build.__doc__ or "").partition("\n")[0],
        "requestBody": {"required": argument != "like", "content": bodies},
        "responses": {
            "200": {"description": "A result for each row.", "content": {"application/json": {"schema": answer}}},
            "4XX": _ERROR,
        },
    }


def _takes_files(model: ModelInfo) -> bool:
    return model.dtype == "uint8"


def _row(model: ModelInfo, drawn: bool = False) -> Schema:
    if model.shape:
        return {"anyOf": [_BASE64, _array(model.shape)]} if _takes_files(model) else _array(model.shape)
    columns = {name: _VALUE if name in model.text_columns else {"type": ["number", "null"]} for name in model.columns}
    optional = {} if drawn else {name: _VALUE for name in (*model.time_columns, model.group_column) if name}
    return _object(optional | columns, model.columns)


def _answer(model: ModelInfo, operation: Operation) -> Schema:
    code = _array([model.latent_size])
    if operation is ENCODE:
        return {"results": _list(_object({"mean": code, "log_variance": code}, ["mean", "log_variance"]))}
    if operation is not SCORE:
        seeded = {"latent": _list(code), "seed": {"type": "integer"}} if operation is SAMPLE else {}
        return {"results": _list(_row(model, drawn=True)), **seeded}
    number = {"type": ["number", "null"]}  # null beside an error
    cause = {"column": _TEXT, "observed": _VALUE, "expected": _VALUE, "low": number, "high": number}
    causes = _list(_object(cause, ["column"]))
    always = {"score": number, "p_value": number, "anomaly": {"type": "boolean"}, "reconstruction_error": number}
    boxes = _list(_object({side: {"type": "integer"} for side in Box._fields}, Box._fields))
    asked = {"causes": causes, "boxes": boxes, "heatmap": _list(_list(number)), "error": {"type": ["string", "null"]}}
    incident = {
        "group": _VALUE,
        "start": _VALUE,
        "end": _VALUE,
        "open": {"type": "boolean"},
        "rows": {"type": "integer"},
    }
    series = {
        "incidents": _list(_object({**incident, "p_value": _NUMBER, "causes": causes}, list(incident))),
        "state": _BASE64,
    }
    return {"results": _list(_object(always | asked, list(always))), **(series if model.time_columns else {})}


def _object(properties: Schema, required: Sequence[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _array(shape: Sequence[int]) -> Schema:
    item = _array(shape[1:]) if shape[1:] else {"type": ["number", "null"]}
    return _list(item) | {"minItems": shape[0], "maxItems": shape[0]}
