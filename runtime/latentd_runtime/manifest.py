"""`model.json`. docs/model-folder.md describes each field."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from latentd_runtime.calibration import Calibration
from latentd_runtime.graph_names import GraphFile
from latentd_runtime.inputs import Size
from latentd_runtime.kinds.fleet.schema import Fleet, FleetSchema
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_runtime.kinds.series.learned import Learned
from latentd_runtime.kinds.series.schema import SeriesSchema
from latentd_runtime.kinds.table.guessing.learned import Guessing
from latentd_runtime.kinds.table.migration import from_format_1, repaired
from latentd_runtime.kinds.table.schema import TableSchema

FORMAT = 2

Schema: TypeAlias = TableSchema | FleetSchema | SeriesSchema | ImageSchema


class Component(Struct):
    """One Gaussian of the fitted prior."""

    weight: float
    mean: list[float]
    factor: list[float]  # the lower triangle of the covariance's Cholesky factor, row by row
    label: int = 0  # an index into `Labels.classes`, or -1 for the unlabelled rows beside them


class Marginal(Struct):
    """Matching quantiles of a number column, as the decoder draws it and as the data has it."""

    drawn: list[float]
    real: list[float]


class Labels(Struct):
    column: str = ""
    normal: list[str] = []
    classes: list[str] = []
    conditional: bool = False


class Layer(Struct):
    name: str
    kind: str
    shape: list[int]  # of one row's output
    parameters: int


class Manifest(Struct, kw_only=True):
    format: int = FORMAT
    schema: Schema
    labels: Labels
    operations: list[str]
    latent_size: Size
    noise_size: int  # the width of the decoder's noise input; 0 if it has none
    batch_rows: Size  # how many rows one core runs best at a time
    precision: Literal["fp32", "int8"] = "fp32"
    settings: dict[str, Any]
    training: dict[str, Any]
    layers: list[Layer]
    files: dict[GraphFile, str] = {}  # SHA-256
    calibration: Calibration
    prior: list[Component] = []
    marginals: dict[str, Marginal] = {}
    guessing: Guessing | None = None
    series: Learned | None = None
    fleet: Fleet | None = None


def migrate(manifest: Manifest) -> None:
    """Restates an earlier format's fields, so that today's rules give the answers that it gave."""
    if manifest.format == 1 and isinstance(manifest.schema, TableSchema):
        from_format_1(manifest.schema)
        manifest.marginals = {repaired(name): marginal for name, marginal in manifest.marginals.items()}
