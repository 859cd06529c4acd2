"""The one place that tells the kinds apart."""

from __future__ import annotations

from latentd_report.kinds.image import ImageView
from latentd_report.kinds.series import SeriesView
from latentd_report.kinds.table import TableView
from latentd_report.view import View
from latentd_runtime.model import Model

_VIEWS: dict[str, type[View]] = {"table": TableView, "array": TableView, "series": SeriesView, "image": ImageView}


def view_of(model: Model) -> View:
    return _VIEWS[model.kind.facts.input](model)
