"""`sample` to a file or a folder, a part at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from latentd.errors import InvalidInput
from latentd.operations import Blocking
from latentd.results import ModelInfo, UserRows
from latentd.rows import Rows, concatenate, layout_of
from latentd_batch.job_folder import JobFolder
from latentd_batch.outputs import is_folder, output_file
from latentd_batch.plan import fingerprint
from latentd_batch.task import Counts, arrow_columns
from latentd_files.blocks import Block, ReadPlan
from latentd_files.pictures import as_uint8, png, sheet
from latentd_files.scanning import all_blocks, scan
from latentd_files.sources import Source
from latentd_files.writing import write_arrays, write_tables
from latentd_runtime.kinds.choice import kind_of
from latentd_runtime.pipeline import ordered_map

MOST_ON_A_SHEET = 4096
MOST_LIKE_ROWS = 10_000
_PART_VALUES = 2**21


@dataclass(frozen=True)
class Drawing:
    count: int
    seed: int
    label: str | None = None
    prior: str = "fitted"
    given: dict[str, str] | None = None


def write_samples(
    model: Blocking,
    drawing: Drawing,
    like: Sequence[Source],
    out: str,
    overwrite: bool = False,
    piped: str | None = None,
) -> None:
    info = model.info()
    options: dict[str, Any] = {"seed": drawing.seed, "label": drawing.label, "prior": drawing.prior}
    options["given"] = drawing.given
    options["like"] = _first_rows(model, info, like, min(drawing.count, MOST_LIKE_ROWS)) if like else None
    model.sample(0, **options)  # refuses wrong options before anything is written
    step = max(1, _PART_VALUES // (int(np.prod(info.shape or [len(info.columns)])) + info.latent_size))

    def part(offset: int) -> Any:
        return model.sample(min(step, drawing.count - offset), offset=offset, **options).rows

    parts = ordered_map(part, range(0, drawing.count, step))
    formats = kind_of(info).sample_formats
    if is_folder(out):
        plan = {
            "model": info.model_version,
            "options": asdict(drawing),
            "inputs": list(map(fingerprint, like)),
            "shards": 1,
        }
        _to_folder(JobFolder(out, plan), formats[0], info, parts, drawing.count, overwrite)
        return
    location, extension = output_file(out, formats, like, piped)
    if extension == "png" and drawing.count > MOST_ON_A_SHEET:
        raise InvalidInput(f"a sheet holds up to {MOST_ON_A_SHEET} images; for more, write a folder or a .npy file")
    with location.replacing() as file:
        if extension == "png":
            file.write(png(sheet(np.concatenate(list(parts)))))
        elif extension == "npy":
            write_arrays(file, map(_as_array, parts))
        else:
            write_tables(file, extension, (_as_table(rows, info) for rows in parts))


def _to_folder(
    folder: JobFolder, extension: str, info: ModelInfo, parts: Iterator[Any], count: int, overwrite: bool
) -> None:
    folder.claim(overwrite)
    if extension == "png":
        images = (image for part in parts for image in as_uint8(part))
        for index, image in enumerate(images):
            folder.file("sample", f"{index:06}", "png").write_bytes(png(Image.fromarray(image)))
    else:
        folder.write_part(folder.part(0, 0), (_as_table(rows, info) for rows in parts))
    folder.record(0, parts=int(extension != "png"), counts=Counts(count))
    folder.complete()


def _first_rows(model: Blocking, info: ModelInfo, sources: Sequence[Source], most: int) -> Rows:
    parts: list[Rows] = []

    def wanted_part(block: Block, labels: object) -> Rows:
        model.encode(block.rows)  # so that a bad row is named with its file
        if parts and _names(block.rows) != _names(parts[0]):
            raise InvalidInput("it is laid out differently from the file before it")
        return block.rows

    blocks = (block[: most - sum(map(len, parts))] for block in all_blocks(sources, ReadPlan.by(info)))
    for rows in scan(wanted_part, blocks):
        parts.append(rows)
        if sum(map(len, parts)) >= most:
            break
    return concatenate(parts)


def _names(rows: Rows) -> object:
    return set(rows.columns) if hasattr(rows, "columns") else layout_of(rows)


def _as_table(rows: UserRows, info: ModelInfo) -> Any:
    return pa.table(arrow_columns(rows, info))


def _as_array(rows: UserRows) -> Any:
    if not isinstance(rows, dict):
        return rows
    if any(column.dtype == object for column in rows.values()):
        raise InvalidInput("this model's rows hold text, which .npy can't; write .csv, .parquet or .jsonl")
    return np.stack(list(rows.values()), axis=1).astype(np.float64)
