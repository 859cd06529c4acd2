"""The sections, in order, as one HTML page."""

from __future__ import annotations

import warnings

import jinja2
import matplotlib

from latentd_report.figures import columns, detection, images
from latentd_report.figures.latent_space import latent_section
from latentd_report.figures.training import training_section
from latentd_report.parts import STYLE
from latentd_report.subject import Subject

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("latentd_report"), autoescape=True, trim_blocks=True, lstrip_blocks=True)


def render(subject: Subject) -> str:
    if not subject.is_image:
        drawings = [columns.column_section, columns.row_section]
    else:
        drawings = [images.reconstruction_section, images.sample_section, images.path_section] if subject.can_draw else []
    makers = [*drawings, latent_section, training_section] if subject.is_image else [*drawings, latent_section, training_section, columns.schema_section]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # captions and tables, which are HTML, still show the text
        sections = [make(subject) for make in (detection.detection_section, detection.worst_section, *makers)]
    manifest = subject.model.manifest
    facts = {
        "network": manifest.training["arch"] + ", conditional" * manifest.labels.conditional,
        "parameters": f"{sum(layer.parameters for layer in manifest.layers):,}",
        "code size": manifest.latent_size,
        "trained on": f"{manifest.training['rows']:,}",
        "items here": f"{len(subject.scores):,}",
        "flagged": f"{subject.flagged.mean():.1%}",
    }
    return _TEMPLATES.get_template("page.html").render(model=subject.model, facts=facts, sections=list(filter(None, sections)))
