"""The report as one HTML page."""

from __future__ import annotations

import base64
import hashlib
import warnings
from importlib.resources import files

import jinja2
import matplotlib
import msgspec
from plotly.offline import get_plotlyjs

from latentd_report.conclusion import conclude
from latentd_report.figures.detection import detection_section
from latentd_report.parts import STYLE
from latentd_report.review import review_data
from latentd_report.subject import Subject

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("latentd_report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_SCRIPTS = ("words.js", "marks.js", "list.js", "charts.js", "main.js")
_MOST_LISTED_FILES = 20


def render(subject: Subject) -> str:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # captions and tables, which are HTML, still show the text
        detection, insides = detection_section(subject), subject.view.insides(subject)
    manifest, static = subject.model.manifest, files("latentd_report") / "static"
    scripts = [get_plotlyjs(), "\n".join((static / name).read_text("utf-8") for name in _SCRIPTS)]
    review = review_data(subject)
    return _TEMPLATES.get_template("page.html").render(
        model=subject.model,
        view=subject.view,
        conclusion=conclude(subject),
        files=sorted(subject.files.items(), key=lambda file: -file[1][1])[:_MOST_LISTED_FILES],
        has_incidents=bool(review["timeline"]["incidents"]),
        detection=detection,
        insides=list(filter(None, insides)),
        facts={
            "network": manifest.training["arch"] + ", conditional" * manifest.labels.conditional,
            "parameters": f"{sum(layer.parameters for layer in manifest.layers):,}",
            "code size": manifest.latent_size,
            "trained on": f"{manifest.training['rows']:,} {subject.view.noun}s",
        },
        style=(static / "page.css").read_text("utf-8"),
        # With no "<" in it, no text of the user's can end its element.
        review=msgspec.json.encode(review).decode().replace("<", "\\u003c"),
        scripts=scripts,
        script_hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    )
