"""A reviewer's verdicts on rows: reading them, keeping them for `--from`, and making room for them in a schema."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array, Cells, Table
from latentd.values import key_of, listing, match_name, number_of
from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import Distinct, labels_of
from latentd_files.scanning import scan
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.columns import typed_text
from latentd_runtime.kinds.table.schema import UNSEEN, NumberColumn, TableSchema
from latentd_runtime.trained_rows import row_hashes
from latentd_training.data.feedback import Feedback

log = logging.getLogger("latentd")

VERDICT, ANOMALY, NORMAL = "verdict", "anomaly", "normal"
MOST_VERDICTS = 100_000


class Verdicts(NamedTuple):
    """The reviewed rows' cells: numbers as floats, all else as it was typed."""

    names: list[str]
    is_anomaly: dict[tuple[Any, ...], bool]

    def rows(self) -> Table:
        cells = zip(*self.is_anomaly, strict=True)
        return Table(
            dict(zip(self.names, (Cells(list(column)) for column in cells), strict=True)), len(self.is_anomaly)
        )

    def anomalies(self) -> Array:
        return np.array(list(self.is_anomaly.values()), bool)

    def stored(self) -> bytes:
        columns = {name: [row[index] for row in self.is_anomaly] for index, name in enumerate(self.names)}
        return msgspec.json.encode({**columns, VERDICT: [ANOMALY if bad else NORMAL for bad in self.anomalies()]})


def read_verdicts(feedback: Feedback, schema: TableSchema, group: str = "") -> Verdicts:
    """The earlier model's, and then the new ones. A row's last verdict stands."""
    names = [*(column.name for column in schema.columns), *filter(None, [group])]
    if match_name(VERDICT, names):
        raise InvalidInput("--feedback needs this name for its own column; rename or --ignore it", column=VERDICT)
    texts = [*schema.text_columns, *filter(None, [group])]
    plan = ReadPlan(None if schema.shape else names, (), texts, [VERDICT], feedback.decimal, by_model=True)
    found: dict[tuple[Any, ...], bool] = {}
    try:
        found.update([pair for part in _judged(feedback.carried(), schema, group) for pair in part])
    except InvalidInput as error:
        log.warning("the earlier model's verdicts can't be carried forward: %s", error)
    if found:
        log.warning("carrying forward %s of the earlier model's verdicts", f"{len(found):,}")
    given = 0
    for part in _judged(feedback.blocks(plan), schema, group):
        found.update(part)
        given += len(part)
        if len(found) > MOST_VERDICTS:
            raise InvalidInput(f"--feedback takes up to {MOST_VERDICTS:,} verdicts; give normal rows as DATA")
    if feedback.data is not None and not given:
        raise InvalidInput(f"--feedback has no row whose {VERDICT} is {ANOMALY!r} or {NORMAL!r}")
    return Verdicts(names, found)


def _judged(blocks: Iterator[Block], schema: TableSchema, group: str) -> Iterator[list[tuple[tuple[Any, ...], bool]]]:
    codec = TableCodec(schema)

    def judged(block: Block, labels: Distinct | None) -> list[tuple[tuple[Any, ...], bool]]:
        verdicts = labels if labels is not None else labels_of(block, VERDICT)
        assert verdicts is not None
        for row in np.flatnonzero(~verdicts.among([ANOMALY, NORMAL, ""]))[:1].tolist():
            found = listing([verdicts.texts[verdicts.codes[row]]])
            raise InvalidInput(f"expected {ANOMALY!r}, {NORMAL!r} or nothing, but found {found}", row, VERDICT)
        rows = block.rows
        if isinstance(rows, Table):
            rows = Table({name: cells for name, cells in rows.columns.items() if name != VERDICT}, len(rows))
        tensor, reviewed = codec.read(rows).checked(), np.flatnonzero(verdicts.codes >= 0).tolist()
        columns: list[list[Any]] = []
        for column, values, cells in zip(schema.columns, tensor[reviewed].T, codec.columns(rows), strict=True):
            known = (
                values.tolist() if isinstance(column, NumberColumn) else [typed_text(cells, row) for row in reviewed]
            )
            columns.append([None if gap else cell for cell, gap in zip(known, np.isnan(values).tolist(), strict=True)])
        if group:
            cells = block.column(group)
            columns.append([typed_text(cells, row) for row in reviewed])
        return list(zip(zip(*columns, strict=True), verdicts.among([ANOMALY])[reviewed].tolist(), strict=True))

    return scan(judged, (block for block in blocks if len(block.rows)))


def places_among(tensor: Array, anomalies: Array) -> Array:
    """Where the anomalies are among the training rows. Each is one row, however many others have its values."""
    hashes, wanted = row_hashes(tensor), {row.tobytes() for row in _comparable(anomalies)}
    places = {
        _comparable(tensor[place]).tobytes(): place for place in np.flatnonzero(np.isin(hashes, row_hashes(anomalies)))
    }
    return np.array(sorted(places[row] for row in wanted & places.keys()), np.intp)


def _comparable(rows: Array) -> Array:
    return np.nan_to_num(rows + 0.0, nan=-1e300)


def widen(schema: TableSchema, normal: Table) -> None:
    """So that the categories, gaps and numbers of these rows are ones that the model knows."""
    tensor = TableCodec(schema).read(normal).tensor
    for column, values in zip(schema.columns, tensor.T, strict=True):
        column.has_missing |= bool(np.isnan(values).any())
        if isinstance(column, NumberColumn):
            ordinary = values[~np.isnan(values) & ~np.isin(values, column.specials)]
            column.low, column.high = float(ordinary.min(initial=column.low)), float(ordinary.max(initial=column.high))
        elif texts := [
            typed_text(normal.columns[column.name], row) for row in np.flatnonzero(values == UNSEEN).tolist()
        ]:
            new = {key_of(text) or "": text for text in texts}
            column.categories += new.values()
            if column.holds == "booleans" or any(number_of(key) is None for key in new):
                column.holds = "text"
