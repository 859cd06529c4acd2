"""Fleets: one table's graphs, which see each row on its own group's scale."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from latentd.calls import Call
from latentd.errors import InvalidInput
from latentd.results import Scores
from latentd.rows import Array, Rows
from latentd.values import key_of, listing, number_of
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graphs import Graphs
from latentd_runtime.kinds.base import Gaps
from latentd_runtime.kinds.fleet.baselines import (
    ADDED_COLUMNS,
    NO_GROUP,
    UNKNOWN_GROUP_SHIFT,
    Baselines,
    Columns,
    group_codes,
)
from latentd_runtime.kinds.fleet.fitting import FEWEST_ROWS, as_if_new, fit_baseline, rows_by_group, set_threshold
from latentd_runtime.kinds.fleet.schema import FleetSchema
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.columns import typed_text
from latentd_runtime.kinds.table.kind import TableKind
from latentd_runtime.kinds.table.schema import UNSEEN
from latentd_runtime.manifest import Manifest
from latentd_runtime.stages import Work

log = logging.getLogger("latentd")


class FleetKind(TableKind):
    def __init__(self, files: ModelFiles, graphs: Graphs) -> None:
        super().__init__(files, graphs)
        schema, fleet = files.manifest.schema, files.manifest.fleet
        assert isinstance(schema, FleetSchema)
        if fleet is None:
            raise InvalidInput("the model is of a fleet, but lacks its description's `fleet`")
        self._baselines = Baselines(Columns(schema), fleet, len(schema.group.categories))
        self._groups = np.array([np.nan if code == NO_GROUP else code for code in fleet.baselines], float)
        self._shares = np.cumsum([own.rows for own in fleet.baselines.values()], dtype=float)
        self.facts = self.facts._replace(group_column=schema.group.name)

    def for_graphs(self, tensor: Array) -> Array:
        return self._baselines.for_graphs(tensor)

    def from_graphs(self, decoded: Array, originals: Array | None = None, choices: Array | None = None) -> Array:
        if originals is not None:
            return self._baselines.from_graphs(decoded, originals[:, -1])
        places = np.searchsorted(self._shares, self._shares[-1] * (0 if choices is None else choices))
        return self._baselines.from_graphs(decoded, np.broadcast_to(self._groups[places], len(decoded)))

    def gaps(self, tensor: Array) -> Gaps | None:
        is_unknown = tensor[:, -1] == UNKNOWN_GROUP_SHIFT
        return super().gaps(np.column_stack([tensor[:, :-ADDED_COLUMNS], np.where(is_unknown, UNSEEN, 0)]))

    def calibrated_in_order(self, manifest: Manifest, parts: Sequence[Rows]) -> Manifest:
        """Each group in the data gets a new baseline and threshold. Nothing changes for the others."""
        rate, manifest = manifest.calibration.false_alarm_rate, copy.deepcopy(self._manifest)
        manifest.calibration.false_alarm_rate = rate
        schema, fleet = manifest.schema, manifest.fleet
        assert isinstance(schema, FleetSchema) and fleet is not None
        few = self._add_groups(schema, parts)
        columns, codec, known = Columns(schema), TableCodec(schema), set(fleet.baselines)
        tensor = np.concatenate([codec.read(part).checked() for part in parts])
        groups = rows_by_group(group_codes(tensor)).items()
        enough = {code: tensor[rows] for code, rows in groups if code >= NO_GROUP and len(rows) >= FEWEST_ROWS}
        if few:
            problem = f"a baseline needs {FEWEST_ROWS} normal rows, and there are fewer of {listing(few)}"
            if not enough:
                raise InvalidInput(problem, column=schema.group.name)
            log.warning("%s", problem)
        for code, own in enough.items():
            fleet.baselines[code] = fit_baseline(columns, own)
            set_threshold(fleet.baselines[code], self._plain.run([as_if_new(columns, own)])[1], self.p_values, rate)
        counts = len(enough.keys() - known), len(enough.keys() & known), len(known - enough.keys())
        log.warning("groups: %d added, %d set anew, %d kept as they were", *counts)
        return manifest

    def _add_groups(self, schema: FleetSchema, parts: Sequence[Rows]) -> list[str]:
        """Gives those that have too few rows. They stay as they were, which for a new one is unknown."""
        known, counts, texts = [*schema.group.categories, ""], Counter[str](), dict[str, str]()
        for part in parts:
            codes, cells = group_codes(self.codec.read(part).tensor).tolist(), self.codec.columns(part)[-1]
            names = (known[code] if code >= NO_GROUP else typed_text(cells, row) for row, code in enumerate(codes))
            for text, count in Counter(names).items():
                counts[texts.setdefault(key_of(text) or "", text)] += count
        enough = {text for text, count in counts.items() if count >= FEWEST_ROWS}
        new = sorted(enough.difference(known))
        schema.group.categories += new
        schema.group.has_missing |= "" in enough
        if new and (schema.group.holds == "booleans" or any(number_of(key_of(text) or "") is None for text in new)):
            schema.group.holds = "text"
        return sorted(counts.keys() - enough)

    def _add_details(self, scores: Scores, call: Call[Any], tensor: Array, details: Sequence[Array]) -> Work | None:
        blame = np.column_stack([details[0], self._baselines.is_unknown(tensor)])
        return super()._add_details(scores, call, tensor, [blame])
