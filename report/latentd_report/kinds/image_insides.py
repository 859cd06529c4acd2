"""The insides of a model of images: reconstructions, samples, the manifold, paths and arithmetic."""

from __future__ import annotations

import io
from statistics import NormalDist
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from latentd.rows import Array
from latentd_files.pictures import sheet
from latentd_report.figures.latent_space import latent_section
from latentd_report.figures.training import training_section
from latentd_report.parts import Picture, Section, animation, still
from latentd_report.subject import Subject

_ROW = 10
_MOST_CLASSES = 20
_MANIFOLD_SIDE = 12
_PATH_FRAMES = 25


def sections(subject: Subject) -> list[Section | None]:
    drawing = (reconstruction_section, sample_section, path_section) if subject.can_draw else ()
    own = [make(subject) for make in drawing]
    return [*own, latent_section(subject, _as_points), training_section(subject)]


def _as_points(subject: Subject, images: Array) -> Array:
    step = max(1, max(images.shape[1:3]) // 64)
    return images[:, ::step, ::step].reshape(len(images), -1).astype(np.float32)


def reconstruction_section(subject: Subject) -> Section:
    originals = subject.tensor[: 2 * _ROW]
    rows = [
        part
        for images in np.split(originals, [_ROW])
        if len(images)
        for part in (images, np.asarray(subject.model.reconstruct(images)))
    ]
    full = rows if len(originals) == 2 * _ROW else rows[:2]
    pictures = [still(sheet(np.concatenate(full), len(full[0])), "Items of this data, each above its reconstruction.")]
    if "reconstructions.npz" in subject.history:
        pictures.append(_improving(np.load(io.BytesIO(subject.history["reconstructions.npz"]))))
    return Section("Reconstructions", "What survives the way through a code and back.", pictures)


def _improving(record: Any) -> Picture:
    originals, training = record["originals"], int(record["training_images"])
    count = min(training, len(originals) - training)
    frames = []
    for epoch, drawn in zip(record["epochs"], record["frames"], strict=True):
        rows = [images[start : start + count] for start in (0, training) for images in (originals, drawn)]
        grid = sheet(np.concatenate(rows), count)
        frame = Image.new("RGB", (grid.width * 5 // 4, grid.height), "white")
        frame.paste(grid, (grid.width // 4, 0))
        pen = ImageDraw.Draw(frame)
        for row, name in enumerate(("training", f"epoch {epoch:.1f}", "validation", f"epoch {epoch:.1f}")):
            pen.text((0, (row + 0.5) * grid.height / 4), name, "black", anchor="lm", font_size=max(8, grid.width // 26))
        frames.append(frame)
    return animation(frames, "How the reconstructions of training and validation items improved.", 300)


def sample_section(subject: Subject) -> Section:
    model, classes = subject.model, subject.model.manifest.labels.classes[:_MOST_CLASSES]
    priors = {
        "fitted": "From the fitted prior, a mixture that follows the data's modes.",
        "normal": "From the standard normal prior.",
    }
    pictures = [
        still(sheet(np.asarray(model.sample(60, seed=0, prior=prior).rows), _ROW), caption)
        for prior, caption in priors.items()
    ]
    if len(classes) > 1:
        drawn = model.sample(_ROW * len(classes), seed=0, label=np.repeat(classes, _ROW)).rows
        pictures.append(still(sheet(np.asarray(drawn), _ROW), f"A row for each class: {', '.join(classes)}."))
    return Section("Samples", "New items, decoded from random codes.", [*pictures, _manifold(subject)])


def _manifold(subject: Subject) -> Picture:
    """With more than two dimensions, the plane of the codes' two widest directions."""
    codes, size = subject.codes.mean[subject.normal], subject.model.manifest.latent_size
    centre, directions = np.zeros(size), np.eye(2, size)
    if size > 2 and len(codes) > 2:
        centre = codes.mean(axis=0)
        _, lengths, axes = np.linalg.svd(codes - centre, full_matrices=False)
        directions = axes[:2] * lengths[:2, None] / np.sqrt(len(codes))
    steps = np.array([NormalDist().inv_cdf(share) for share in np.linspace(0.02, 0.98, _MANIFOLD_SIDE)])
    grid = np.stack(np.meshgrid(steps, steps[::-1]), axis=-1).reshape(-1, 2)
    plane = "the latent space" if size <= 2 else "the codes' two widest directions"
    return still(
        sheet(_decoded(subject, centre + grid @ directions), _MANIFOLD_SIDE),
        f"The manifold: a grid over {plane}, spaced by the normal's quantiles.",
    )


def _decoded(subject: Subject, codes: Array, label: str | None = None) -> Array:
    labels = subject.model.manifest.labels
    chosen = label if label in labels.classes else next(iter(labels.classes), None)
    return np.asarray(subject.model.decode(codes, label=chosen if labels.conditional else None))


def path_section(subject: Subject) -> Section | None:
    chosen = _unlike_items(subject)
    if len(chosen) < 3:
        return None
    pictures = []
    for count, words in ((2, "two"), (3, "three")):
        ends = subject.tensor[chosen[:count]]
        pictures.append(
            still(
                sheet(np.concatenate(_paths(subject, ends, 11)), 11),
                f"Through {words} items: in pixels above, and in codes below.",
                "wide",
            )
        )
        frames = [
            sheet(np.stack(pair), 2, least_side=112) for pair in zip(*_paths(subject, ends, _PATH_FRAMES), strict=True)
        ]
        pictures.append(
            animation(
                frames + frames[-2:0:-1] + frames[:1], "Pixels on the left, and codes on the right.", 80, "narrow"
            )
        )
    text = "Blending pixels only fades one item into another. Blending codes passes through items that could be real."
    return Section("Interpolation and arithmetic", text, [*pictures, _arithmetic(subject)])


def _unlike_items(subject: Subject) -> list[int]:
    """Three normal items, of different labels if there are any."""
    normal = np.flatnonzero(subject.normal)
    firsts = (
        []
        if subject.labels is None
        else normal[np.sort(np.unique(subject.labels.codes[normal], return_index=True)[1])].tolist()
    )
    return list(dict.fromkeys([*firsts, *normal[:3].tolist()]))[:3]


def _paths(subject: Subject, ends: Array, steps: int) -> tuple[Array, Array]:
    position = np.linspace(0, len(ends) - 1, steps)
    shares = (1 - np.abs(position[:, None] - np.arange(len(ends)))).clip(0)
    return np.tensordot(shares, ends, 1).astype(ends.dtype), np.asarray(subject.model.interpolate(ends, steps))


def _arithmetic(subject: Subject) -> Picture:
    codes, labels = subject.codes.mean, subject.labels
    first, second, _ = _unlike_items(subject)
    two_labels = labels is not None and len({*labels.codes[[first, second]].tolist()} - {-1}) == 2
    if labels and two_labels and not subject.model.manifest.labels.conditional:
        before, after = (labels.codes == labels.codes[item] for item in (first, second))
        names = [f"the mean code of {labels.texts[labels.codes[item]]}" for item in (first, second)]
    else:
        brightness = subject.tensor.reshape(len(codes), -1).mean(axis=1)
        before, after = brightness <= np.quantile(brightness, 0.3), brightness >= np.quantile(brightness, 0.7)
        names = ["the mean code of dark items", "that of bright ones"]
    items = np.flatnonzero(before)[:11]
    moved = codes[items] - codes[before].mean(axis=0) + codes[after].mean(axis=0)
    own = [
        labels.texts[code] if labels and code >= 0 else None for code in (labels.codes[items] if labels else items * 0)
    ]
    drawn = np.concatenate([_decoded(subject, code[None], label) for code, label in zip(moved, own, strict=True)])
    caption = f"Arithmetic: each item above, less {names[0]}, plus {names[1]}, gives the one below."
    return still(sheet(np.concatenate([subject.tensor[items], drawn]), len(items)), caption, "wide")
