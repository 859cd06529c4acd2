"""The sections, in order, as one HTML page."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import jinja2
import matplotlib

from latentd_report.figures import columns, detection, images
from latentd_report.figures.latent_space import latent_section
from latentd_report.figures.training import training_section
from latentd_report.parts import STYLE, Section
from latentd_report.subject import Subject

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("latentd_report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render(subject: Subject) -> str:
    makers: list[Callable[[Subject], Section | None]] = [detection.detection_section, detection.worst_section]
    if not subject.is_image:
        makers += [columns.column_section, columns.row_section, columns.schema_section]
    elif subject.can_draw:
        makers += [images.reconstruction_section, images.sample_section, images.path_section]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # captions and tables, which are HTML, still show the text
        sections = [make(subject) for make in (*makers, latent_section, training_section)]
    manifest = subject.model.manifest
    facts = {
        "network": manifest.training["arch"] + ", conditional" * manifest.labels.conditional,
        "parameters": f"{sum(layer.parameters for layer in manifest.layers):,}",
        "code size": manifest.latent_size,
        "trained on": f"{manifest.training['rows']:,}",
        "items here": f"{len(subject.scores):,}",
        "flagged": f"{subject.flagged.mean():.1%}",
    }
    return _TEMPLATES.get_template("page.html").render(
        model=subject.model, facts=facts, sections=list(filter(None, sections))
    )
