"""A reviewer's verdicts on images: from `anomaly/` and `normal/` folders, or from the file that a report saves."""

from __future__ import annotations

import base64
import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from PIL import Image

from latentd.errors import InvalidInput
from latentd.rows import Array, Images, Table, take
from latentd.values import listing
from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import labels_of
from latentd_files.pictures import png
from latentd_files.scanning import all_blocks
from latentd_files.sources import find_sources
from latentd_runtime.kinds.image.codec import ImageCodec
from latentd_runtime.kinds.table.columns import typed_text
from latentd_training.data.feedback import STORED_VERDICTS, Feedback

log = logging.getLogger("latentd")

MOST_VERDICTS = 500
_WORDS = ("normal", "anomaly")
_COLUMNS = ("source", "row", "verdict")
_FORMS = "a folder with anomaly/ and normal/ in it, or a file with the columns source, row and verdict"


class Verdicts(NamedTuple):
    images: Array  # at the model's size
    is_anomaly: Array

    def stored(self) -> bytes:
        files = [base64.b64encode(png(Image.fromarray(image))).decode() for image in self.images]
        return msgspec.json.encode({"image": files, "is_anomaly": self.is_anomaly.tolist()})


class _Stored(msgspec.Struct):
    image: list[bytes]
    is_anomaly: list[bool]


def read_verdicts(feedback: Feedback, codec: ImageCodec) -> Verdicts:
    """The earlier model's, and then the new ones. An image's last verdict stands."""
    found = {image.tobytes(): verdict for image, verdict in _carried(feedback, codec)}
    given = 0
    for block in feedback.blocks(ReadPlan(None, (), _COLUMNS)):
        with block.placing_errors():
            block.raise_first_error()
        for image, verdict in (_listed if isinstance(block.rows, Table) else _sorted)(block, codec):
            found[image.tobytes()], given = verdict, given + 1
            if len(found) > MOST_VERDICTS:
                raise InvalidInput(f"--feedback takes up to {MOST_VERDICTS} images; give good ones as DATA")
    if feedback.data is not None and not given:
        raise InvalidInput(f"--feedback holds no verdict. It takes {_FORMS}")
    images = np.frombuffer(bytearray(b"".join(found)), np.uint8).reshape(-1, *codec.schema.shape)
    return Verdicts(images, np.array(list(found.values()), bool))


def _carried(feedback: Feedback, codec: ImageCodec) -> Iterator[tuple[Array, bool]]:
    if feedback.stored:
        try:
            stored = msgspec.json.decode(feedback.stored, type=_Stored)
        except msgspec.DecodeError as error:
            raise InvalidInput(str(error), source=STORED_VERDICTS) from None
        log.warning("carrying forward %d of the earlier model's verdicts", len(stored.image))
        yield from zip(codec.read(Images(stored.image)).checked(), stored.is_anomaly, strict=False)


def _verdict(word: str | None, row: int) -> bool:
    if (word or "").strip().lower() not in _WORDS:
        raise InvalidInput(f"its verdict is {listing([word]) if word else 'missing'}. --feedback takes {_FORMS}", row)
    return (word or "").strip().lower() == "anomaly"


def _sorted(block: Block, codec: ImageCodec) -> list[tuple[Array, bool]]:
    with block.placing_errors():
        labels = labels_of(block, None, False)
        words = [labels.texts[code] if code >= 0 else None for code in labels.codes] if labels else []
        verdicts = [_verdict(word, row) for row, word in enumerate(words or [None] * len(block.rows))]
        return list(zip(codec.read(block.rows).checked(), verdicts, strict=True))


def _listed(block: Block, codec: ImageCodec) -> Iterator[tuple[Array, bool]]:
    wanted: defaultdict[str, dict[int, bool]] = defaultdict(dict)
    with block.placing_errors():
        columns = [block.column(name) for name in _COLUMNS]
        for row in range(len(block.rows)):
            source, number, word = (typed_text(column, row) for column in columns)
            if word and word.strip():
                if not (source and number and number.strip().isdecimal()):
                    raise InvalidInput("a verdict needs an image's source, and its row there, counted from 0", row)
                wanted[source][int(number)] = _verdict(word, row)
    for source, verdicts in wanted.items():
        for part in all_blocks(find_sources([source]), ReadPlan()):
            numbers = part.first_row + np.arange(len(part.rows)) if part.pages is None else part.pages
            chosen = np.flatnonzero(np.isin(numbers, list(verdicts)))
            with part.placing_errors(chosen):
                images = codec.read(take(part.rows, chosen)).checked()
            yield from zip(images, [verdicts.pop(number) for number in numbers[chosen].tolist()], strict=True)
        if verdicts:
            raise InvalidInput(f"it has no row {min(verdicts)}, on which {block.source} gives a verdict", source=source)
