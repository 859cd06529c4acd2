"""`info` and `models`, which run no graph."""

from __future__ import annotations

from dataclasses import asdict, fields
from typing import Any

from latentd.calls import NO_ROWS, Call, Operation
from latentd.results import ModelInfo, ModelList


def info() -> Call[ModelInfo]:
    """The model's name, version, input and operations."""
    return Call(GET_MODEL, NO_ROWS, 0)


def models() -> Call[ModelList]:
    return Call(LIST_MODELS, NO_ROWS, 0)


def _write_info(response: Any, model: ModelInfo, raw: bool) -> None:
    response.model.CopyFrom(type(response.model)(**asdict(model)))


def _write_list(response: Any, listed: ModelList, raw: bool) -> None:
    response.SetInParent()
    for model in listed.models:
        response.models.add(**asdict(model))


def _read_info(message: Any) -> ModelInfo:
    values: list[Any] = [getattr(message, field.name) for field in fields(ModelInfo)]
    return ModelInfo(*[value[:] if hasattr(value, "extend") else value for value in values])


GET_MODEL = Operation(
    name="get_model",
    build=info,
    read_request=lambda request: info(),
    write_response=_write_info,
    read_response=lambda response, call: _read_info(response.model),
)
LIST_MODELS = Operation(
    name="list_models",
    build=models,
    read_request=lambda request: models(),
    write_response=_write_list,
    read_response=lambda response, call: ModelList([_read_info(model) for model in response.models]),
)
