"""The one place that tells the kinds apart."""

from __future__ import annotations

from latentd.results import ModelInfo
from latentd_runtime.kinds.base import Kind
from latentd_runtime.kinds.fleet.kind import FleetKind
from latentd_runtime.kinds.image.kind import ImageKind
from latentd_runtime.kinds.series.kind import SeriesKind
from latentd_runtime.kinds.table.kind import TableKind
from latentd_runtime.manifest import Schema

# By a schema's `kind` in model.json, and by `ModelInfo.input`.
_KINDS: dict[object, type[Kind]] = {
    "table": TableKind,
    "array": TableKind,
    "fleet": FleetKind,
    "series": SeriesKind,
    "image": ImageKind,
}


def kind_of(model: Schema | ModelInfo) -> type[Kind]:
    """A model on a server is known by its info alone."""
    return _KINDS[model.input if isinstance(model, ModelInfo) else model.__struct_config__.tag]
