"""Images: each item beside its heat map."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from PIL import Image

from latentd.results import Scores
from latentd.rows import Array, Images
from latentd_files.blocks import Block
from latentd_files.images import decode_image
from latentd_files.pictures import as_uint8, overlay
from latentd_report.kinds import image_insides
from latentd_report.parts import Section, photograph
from latentd_report.subject import Subject
from latentd_report.view import Details, View
from latentd_runtime.kinds.image.schema import ImageSchema

_SIDE = 168


class ImageView(View):
    noun = "image"
    most_items = 500
    feedback_columns = ("source", "row")

    def score(self, block: Block, tensor: Array) -> Scores:
        return self.model.score(tensor, heatmap=True)

    def details(self, block: Block, rows: Array, tensor: Array, scores: Scores) -> list[Details]:
        heat, given = cast(Array, scores.heatmap), block.rows
        found: list[Details] = []
        for row in rows.tolist():
            if isinstance(given, Images):
                file, number = str(given.names[row]), 0 if block.pages is None else int(block.pages[row])
                place = {"unit": "page", "line": number + 1} if number else {}
                pixels = partial(
                    decode_image, given.files[row], None, cast(ImageSchema, self.model.manifest.schema).levels
                )
            else:
                file, number = block.source, block.first_row + row
                place, pixels = {"unit": "row", "line": number}, partial(as_uint8, tensor[row].copy())
            found.append(
                partial(_details, {"file": file, **place, "cells": [file, str(number)]}, pixels, heat[row].copy())
            )
        return found

    def insides(self, subject: Subject) -> list[Section | None]:
        return image_insides.sections(subject)


def _details(place: dict[str, Any], pixels: Callable[[], Array], heat: Array) -> dict[str, Any]:
    return {**place, "picture": _pair(pixels(), heat)}


def _pair(pixels: Array, heat: Array) -> str:
    image = Image.fromarray(pixels).convert("RGB")
    scale = _SIDE / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image = image.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC)
    pair = Image.new("RGB", (2 * image.width + 2, image.height), "white")
    pair.paste(image, (0, 0))
    pair.paste(overlay(np.asarray(image), heat), (image.width + 2, 0))
    return photograph(pair)
