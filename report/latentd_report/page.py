"""The sections, in order, as one HTML page."""

from __future__ import annotations

import warnings

import jinja2
import matplotlib

from latentd_report.figures.detection import detection_section
from latentd_report.kinds import image, table
from latentd_report.parts import STYLE
from latentd_report.subject import Subject

_SECTIONS = {"table": table.sections, "array": table.sections, "series": table.sections, "image": image.sections}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("latentd_report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render(subject: Subject) -> str:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # captions and tables, which are HTML, still show the text
        sections = [detection_section(subject), *_SECTIONS[subject.model.kind.facts.input](subject)]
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
