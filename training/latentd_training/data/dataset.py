"""What the user gave, to a schema and the tensor that the graphs will take."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from latentd.errors import InvalidInput
from latentd.packing import pack, pack_column
from latentd.rows import Array
from latentd.values import listing, match_name
from latentd_files.blocks import Block, ReadPlan
from latentd_files.scanning import all_blocks
from latentd_files.sources import FileOptions
from latentd_runtime.kinds.image.codec import ImageCodec
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.schema import CategoryColumn, TableSchema
from latentd_runtime.manifest import Manifest, Schema
from latentd_runtime.pipeline import ordered_map
from latentd_training.data.examples import Examples, collect
from latentd_training.kinds import image_schema
from latentd_training.kinds.photographs.backbone import MOST_IMAGES, Backbone, load_backbone
from latentd_training.kinds.table.schema import infer_schema
from latentd_training.named_data import find_data
from latentd_training.settings import Settings

log = logging.getLogger("latentd")


@dataclass
class Dataset:
    schema: Schema
    arch: str
    tensor: Array
    examples: Examples
    backbone: Backbone | None = None


def load_dataset(data: Any, settings: Settings, earlier: Manifest | None, labels: Any = None) -> Dataset:
    blocks = _reader_of(data, labels, settings, earlier.schema if earlier else None)
    first = next((block for block in blocks() if len(block.rows)), None)
    if first is None:
        raise InvalidInput("the data has no rows to train on")
    with first.placing_errors():
        has_images = image_schema.holds_images(first.rows)
        if earlier and has_images != isinstance(earlier.schema, ImageSchema):
            raise InvalidInput(
                f"the earlier model was trained on {'a table' if has_images else 'images'}, and this is not that"
            )
        for name in settings.ignore:
            if not (earlier and match_name(name, earlier.settings["ignore"])):
                first.column(name)  # a mistyped name would let the real column in
    return _images(blocks, settings, earlier) if has_images else _table(blocks(), first.unnamed, settings, earlier)


def _remembers_labels(settings: Settings, earlier: Manifest | None) -> bool:
    """Whether the label settings are the earlier model's. New ones must fit the data, or a typo would go unnoticed."""
    return earlier is not None and all(
        earlier.settings[name] == getattr(settings, name) for name in ("label_column", "normal")
    )


def _reader_of(data: Any, labels: Any, settings: Settings, earlier: Schema | None) -> Callable[[], Iterator[Block]]:
    specs = data if isinstance(data, list | tuple) else [data]
    if not (specs and all(isinstance(spec, str | os.PathLike) for spec in specs)):
        block = Block("", 0, pack(data), labels=None if labels is None else pack_column(labels))
        if block.labels is not None and len(block.labels) != len(block.rows):
            raise InvalidInput(f"there are {len(block.rows)} rows, but {len(block.labels)} labels")
        return lambda: iter([block])
    if labels is not None:
        raise InvalidInput("labels= goes with rows in memory; files bring their own")
    sources = find_data(
        map(os.fspath, specs),
        options=FileOptions(settings.decimal, settings.encoding, settings.header_row, settings.sheet),
    )
    known = [column.name for column in getattr(earlier, "columns", ()) if isinstance(column, CategoryColumn)]
    as_text = [*known, *settings.categorical]
    beside = [name for name in (settings.label_column, *settings.ignore) if name]
    wanted = ReadPlan(None, beside, as_text, beside)
    return lambda: all_blocks(sources, wanted)


def _table(blocks: Iterator[Block], unnamed: bool, settings: Settings, earlier: Manifest | None) -> Dataset:
    if settings.arch not in ("auto", "mlp") or settings.image_size or settings.backbone:
        raise InvalidInput(
            "--arch conv, --arch features, --backbone and --image-size are for images, and this is a table"
        )
    examples = collect(blocks, settings, _remembers_labels(settings, earlier))
    before = cast(TableSchema, earlier.schema) if earlier else None
    try:
        schema = infer_schema(examples.rows, unnamed, settings, before)
        tensor = TableCodec(schema).read(examples.rows).checked()
    except InvalidInput as error:
        raise examples.place(error) from None
    told = [*settings.ignore, settings.label_column or "", settings.weight_column or ""]
    if guessed := [f"{name} ({why})" for name, why in schema.left_out.items() if not match_name(name, told)]:
        log.warning("leaving out %s; --categorical or --numeric keeps a column", listing(guessed))
    return Dataset(schema, "mlp", tensor, examples)


def _images(blocks: Callable[[], Iterator[Block]], settings: Settings, earlier: Manifest | None) -> Dataset:
    found = image_schema.survey(block for block in blocks() if len(block.rows))
    arch = image_schema.choose_arch(found, settings, earlier.training["arch"] if earlier else None)
    before = cast(ImageSchema, earlier.schema) if earlier else None
    asked = settings.image_size or (before and (before.height, before.width))
    found.channels = before.channels if before and found.resizes else found.channels
    backbone = load_backbone(settings.backbone) if arch == "features" else None
    sizing = (backbone.side, backbone.stride) if backbone else ()
    schema = image_schema.at_model_size(found, asked or None, *sizing)
    codec = ImageCodec(schema)

    def decoded(block: Block) -> Block:
        with block.placing_errors():
            return replace(block, rows=codec.read(block.rows).checked())

    most_rows = MOST_IMAGES if backbone else None
    examples = collect(ordered_map(decoded, blocks()), settings, _remembers_labels(settings, earlier), most_rows)
    assert isinstance(examples.rows, np.ndarray)
    return Dataset(schema, arch, examples.rows, examples, backbone)
