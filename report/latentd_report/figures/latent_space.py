"""Where the items lie: in the latent space, and by t-SNE before and after encoding."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_mutual_info_score, silhouette_score

from latentd.rows import Array
from latentd_report.parts import BLUE, Picture, Section, chart, new_axes, short
from latentd_report.subject import Subject

_EMBEDDED_ITEMS = 1000
_FEWEST_ITEMS = 12
# None of the page's other colours, which each mean something else.
_LABEL_COLOURS = [
    "#1a202c",
    "#2f855a",
    "#9ae66e",
    "#0bc5c5",
    "#8b5a2b",
    "#f687b3",
    "#b7b72a",
    "#134e4a",
    "#d4b996",
    "#97266d",
]
_KEPT_DIRECTIONS = 50


def latent_section(subject: Subject, as_points: Callable[[Subject, Array], Array]) -> Section | None:
    """`as_points` makes vectors of some of the subject's rows."""
    if len(subject.tensor) < _FEWEST_ITEMS:
        return None
    codes, values = subject.codes.mean.astype(float), subject.model.sizes.row_values
    size = codes.shape[1]
    text = f"Each item's {values:,} values become a code of {size}: a compression ratio of {values / size:.3g} to 1."
    text += " Each dot is an item, and like items lie close together. The directions have no unit."
    text += " Colours are the labels, and pale grey the rarer ones or none." * (subject.labels is not None)
    plane = _reduced(codes, 2) if size > 2 else np.column_stack([codes, np.zeros(len(codes))])[:, :2]
    pictures = [_scatter(subject, plane, "The codes" + (", along their two widest directions." if size > 2 else "."))]
    for name, points in (("inputs", as_points(subject, subject.tensor[:_EMBEDDED_ITEMS])), ("codes", codes)):
        points = _reduced(points[:_EMBEDDED_ITEMS], _KEPT_DIRECTIONS)
        embedded = TSNE(
            perplexity=min(30, len(points) // 4), max_iter=500, init="random", random_state=0
        ).fit_transform(points)
        pictures.append(_scatter(subject, embedded, f"t-SNE of the {name}. {_clustering(subject, points)}"))
    return Section("Latent space", text, pictures)


def _reduced(points: Array, directions: int) -> Array:
    if points.shape[1] <= directions:
        return points
    with np.errstate(invalid="ignore"):  # identical items have no variance to share out
        reduced: Array = PCA(min(directions, len(points)), random_state=0).fit_transform(points)
    return reduced


def _clustering(subject: Subject, points: Array) -> str:
    labels = None if subject.labels is None else subject.labels.codes[: len(points)]
    classes = 0 if labels is None else len(np.unique(labels))
    with warnings.catch_warnings(action="ignore"):
        clusters = KMeans(classes if 1 < classes <= len(points) // 2 else 5, n_init=3, random_state=0).fit_predict(
            points
        )
    if 1 < classes <= len(points) // 2:
        return (
            "Their k-means clusters match the labels to "
            f"{adjusted_mutual_info_score(labels, clusters):.2f} (adjusted mutual information)."
        )
    return (
        f"Five k-means clusters have a silhouette of {silhouette_score(points, clusters):.2f}."
        if len(set(clusters)) > 1
        else ""
    )


def _scatter(subject: Subject, points: Array, caption: str) -> Picture:
    axes, labels = new_axes("first direction", "second direction", size=(4.4, 4.2)), subject.labels
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    size = float(np.clip(8000 / len(points), 5, 30))

    def dots(some: Array, colour: Any) -> Any:
        return axes.scatter(some[:, 0], some[:, 1], s=size, color=colour, linewidths=0)

    if labels is None:
        dots(points, BLUE)
        return chart(axes, caption, "third")
    common = np.argsort(-labels.counts(), kind="stable")[: len(_LABEL_COLOURS)].tolist()
    codes, ordered = labels.codes[: len(points)], sorted(common, key=lambda code: labels.texts[code])
    dots(points[~np.isin(codes, common)], "#cbd5e0")
    # The commonest first, so that the rare ones lie on top.
    marks = {code: dots(points[codes == code], _LABEL_COLOURS[ordered.index(code)]) for code in common}
    names = [short(labels.texts[code], 14) for code in ordered]
    columns = 5 if max(map(len, names)) <= 6 else 4 if max(map(len, names)) <= 10 else 3
    axes.legend(
        [marks[code] for code in ordered],
        names,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.06),
        ncols=columns,
        markerscale=(30 / size) ** 0.5,
        handletextpad=0,
        columnspacing=0.4,
    )
    return chart(axes, caption, "third")
