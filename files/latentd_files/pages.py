"""The reader of image files. Each page of one, as of a scanned or stacked TIFF, is a row."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from latentd.rows import Cells, Images
from latentd_files.blocks import BLOCK_BYTES, Block
from latentd_files.images import pages_of
from latentd_files.sources import Source, printable

_IMAGES_PER_BLOCK = 32


def read(source: Source) -> Iterator[Block]:
    run: list[tuple[bytes, int, int]] = []  # each image's content, file and page
    first_row = 0

    def block() -> Block:
        contents, files, pages = zip(*run, strict=True)
        images = Images(contents, [printable(source.files[file].path) for file in files])
        labels = Cells([source.labels[file] for file in files]) if any(source.labels) else None
        share = (files[-1] + 1) / len(source.files)
        return Block(source.name, first_row, images, share, labels=labels, pages=np.array(pages))

    for index, file in enumerate(source.files):
        for page, content in enumerate(pages_of(file.read_bytes())):
            if len(run) == _IMAGES_PER_BLOCK or sum(len(image[0]) for image in run) > 4 * BLOCK_BYTES:
                yield block()
                first_row, run = first_row + len(run), []
            run.append((content, index, page))
    yield block()
