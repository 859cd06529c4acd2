"""What a section is made of, and pictures as data URIs."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from latentd_files.pictures import png

# One colour means one thing, here and in charts.js: the data, what the model makes, an alarm, a labelled anomaly.
BLUE, ORANGE, RED, PURPLE = "#2b6cb0", "#dd8a1c", "#c53030", "#805ad5"
GREY = "#718096"
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "font.size": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # a column called $x$ is text
}


@dataclass
class Picture:
    uri: str
    caption: str
    size: str = "half"  # a class of the page: tile, narrow, third, half or wide


@dataclass
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass
class Section:
    title: str
    text: str
    pictures: list[Picture] = field(default_factory=list)
    grids: list[Grid] = field(default_factory=list)


def _uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def new_axes(xlabel: str = "", ylabel: str = "", size: tuple[float, float] = (4.8, 3.3)) -> Axes:
    axes = Figure(size, dpi=150, layout="constrained").add_subplot()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return axes


def chart(axes: Axes, caption: str, size: str = "half") -> Picture:
    file, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(file, format="png", metadata={"Software": None})
    return Picture(_uri(file.getvalue(), "png"), caption, size)


def still(image: Image.Image, caption: str, size: str = "half") -> Picture:
    return Picture(_uri(png(image), "png"), caption, size)


def photograph(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return _uri(file.getvalue(), "jpeg")


def animation(frames: Sequence[Image.Image], caption: str, milliseconds: int, size: str = "half") -> Picture:
    """It opens and rests on its last frame, which is the one that a print shows."""
    file, durations = io.BytesIO(), [1200] + [milliseconds] * (len(frames) - 1)
    frames[-1].save(
        file, "WEBP", save_all=True, append_images=frames[:-1], duration=durations, loop=0, quality=90, method=1
    )
    return Picture(_uri(file.getvalue(), "webp"), caption, size)


def short(text: str, most: int = 24) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def shown(value: object) -> str:
    if isinstance(value, float):
        return "missing" if value != value else f"{value:.6g}"
    return "missing" if value is None else str(value)
