"""An overlay for each flagged image."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from latentd.results import Scores
from latentd.rows import Images
from latentd_files.blocks import Block
from latentd_files.images import decode_image, deep_range, levels_for
from latentd_files.locations import locate
from latentd_files.pictures import overlay, png
from latentd_files.sources import HEATMAP_SUFFIX, Source, printable


class Heatmaps:
    """Overlays mirror the inputs' subfolders, and end in a suffix that no input has."""

    def __init__(self, folder: str, sources: Sequence[Source]) -> None:
        self._folder = locate(folder)
        self._folder.check_writable()
        names = [
            printable(file.path) if source.format == "image" else source.name
            for source in sources
            for file in source.files
        ]
        self._root = os.path.commonpath([Path(os.path.normpath(Path(name).absolute())).parent for name in names])
        self._existing = {file for file in self._folder.files_below() if file.name.endswith(HEATMAP_SUFFIX)}

    def write(self, block: Block, scores: Scores) -> None:
        rows = block.rows
        assert scores.heatmap is not None
        for row in range(len(rows)) if self._existing else np.flatnonzero(scores.anomaly).tolist():
            name = rows.names[row] if isinstance(rows, Images) else f"{block.source}-{block.first_row + row}"
            name = f"{name}-{block.pages[row]}" if block.pages is not None and block.pages[row] else name
            target = self._folder / (Path(os.path.relpath(str(name), self._root)).as_posix() + HEATMAP_SUFFIX)
            if scores.anomaly[row]:
                file = rows.files[row] if isinstance(rows, Images) else None
                pixels = (
                    decode_image(file, None, levels_for(deep_range(file)))
                    if file
                    else np.asarray(rows[row : row + 1])[0]
                )
                target.write_bytes(png(overlay(pixels, scores.heatmap[row])))
            elif target in self._existing:  # from a run that flagged it
                target.remove()
