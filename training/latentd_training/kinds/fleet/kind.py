"""Fleets: a table's model, trained on rows that are each on their own group's scale."""

from __future__ import annotations

import copy
import logging
from dataclasses import replace
from typing import cast

import msgspec
import numpy as np
from torch import Tensor

from latentd.errors import InvalidInput
from latentd.rows import Array, Table
from latentd.values import listing
from latentd_runtime import trained_rows
from latentd_runtime.calibration import PValues, fit_calibration
from latentd_runtime.folder import ModelFiles
from latentd_runtime.kinds.base import RunScorer
from latentd_runtime.kinds.fleet.baselines import FARTHEST, NO_GROUP, SPECIAL, Baselines, Columns, group_codes
from latentd_runtime.kinds.fleet.fitting import FEWEST_ROWS, as_if_new, fit_baseline, rows_by_group, set_threshold
from latentd_runtime.kinds.fleet.schema import Fleet, FleetSchema
from latentd_runtime.kinds.table.codec import TableCodec
from latentd_runtime.kinds.table.schema import NumberColumn, TableSchema
from latentd_training.data.feedback import Feedback
from latentd_training.data.splits import Split
from latentd_training.kinds.base import Trained
from latentd_training.kinds.table.guessing.screening import with_screening
from latentd_training.kinds.table.kind import TableKind
from latentd_training.kinds.table.schema import infer_schema
from latentd_training.kinds.table.unknowns import WithUnknowns
from latentd_training.scores import Pass, Score
from latentd_training.settings import Settings

log = logging.getLogger("latentd")

_OTHERS = NO_GROUP - 1  # the code of all groups that are too small
_RARE = 0.002  # where more of the rows are in such groups, a new group is no surprise
_MOST_STRATA = 50


class _WithThresholds(WithUnknowns):
    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        scores, errors = super().forward(passed)
        return scores * passed.rows[:, -2].float() + passed.rows[:, -1].float(), errors


class FleetKind(TableKind):
    """Its `schema` and `tensor` are as the graphs see them. The model's own schema is in the user's units."""

    whole_score = _WithThresholds

    def __init__(self, table: TableKind, group: str) -> None:
        if table.settings.score != "auto" or table.settings.likelihood == "bernoulli":
            raise InvalidInput("--group goes with the default score and likelihood")
        self._table, self._group = table, group
        self._rescale()

    def take_feedback(self, feedback: Feedback, group: str = "") -> None:
        self._table.take_feedback(feedback, self._group)
        self._rescale()

    def _rescale(self) -> None:
        table, name = self._table, self._group
        vars(self).update(vars(table))
        cells = Table({name: cast(Table, table.examples.rows).columns[name]}, count := len(table.examples.rows))
        of_groups = infer_schema(cells, False, Settings(categorical=[name], missing=self.settings.missing), None, {})
        self._outer = FleetSchema(**msgspec.structs.asdict(copy.deepcopy(table.schema)))
        self._outer.columns += of_groups.columns
        self._outer.left_out.pop(name, None)
        self._raw = raw = np.column_stack([table.tensor[:count], TableCodec(of_groups).read(cells).checked()])
        self._fit_baselines(columns := Columns(self._outer), raw)
        baselines = Baselines(columns, self._fleet, len(self._outer.group.categories))
        self.tensor = baselines.for_graphs(raw)
        self.tensor[:, -1] = 0
        self._as_new = self.tensor.copy()
        for rows in rows_by_group(self._codes).values():
            if len(rows) >= FEWEST_ROWS:
                self._as_new[rows] = as_if_new(columns, raw[rows])
        if self.verdicts:
            reviewed = TableCodec(self._outer).read(self.verdicts.rows()).checked()
            if (unknown := baselines.is_unknown(reviewed)).any():
                groups = {row[-1] for row, own in zip(self.verdicts.is_anomaly, unknown, strict=True) if own}
                log.warning("there are verdicts, but no normal rows, of the groups %s", listing(sorted(groups)))
            self.reviewed = baselines.for_graphs(reviewed)
            rejected = self.reviewed[~self.verdicts.anomalies()]
            self.tensor, self._as_new = (np.concatenate([some, rejected]) for some in (self.tensor, self._as_new))
        self.schema = _as_the_graphs_see(table.schema, self.tensor)

    def _fit_baselines(self, columns: Columns, raw: Array) -> None:
        groups = rows_by_group(codes := group_codes(raw))
        few = [code for code, rows in groups.items() if len(rows) < FEWEST_ROWS]
        if len(few) == len(groups):
            raise InvalidInput(f"a group needs {FEWEST_ROWS} rows or more, and none has so many", column=self._group)
        if few:
            log.warning("%s groups have under %d rows, so they share one baseline", f"{len(few):,}", FEWEST_ROWS)
        is_other = np.isin(codes, few)
        self._codes = np.where(is_other, _OTHERS, codes)
        self._fleet = Fleet(
            {code: fit_baseline(columns, raw[rows]) for code, rows in groups.items() if len(rows) >= FEWEST_ROWS},
            fit_baseline(columns, raw[is_other] if is_other.sum() >= FEWEST_ROWS else raw),
            bool(len(few) > 2 and is_other.mean() > _RARE) or NO_GROUP in few,
        )

    def strata(self) -> Array:
        return self._codes % _MOST_STRATA

    def rows_as_new(self, rows: Array) -> Array:
        return self._as_new[rows]

    def normal_scores(self, score: Score, scorer: RunScorer, parts: Split) -> tuple[Array, Array | None]:
        """Also sets each group's threshold."""
        rate, scores = self.settings.false_alarm_rate, np.full(len(self._codes), np.nan)
        scores[self.judged] = self.judged_scores
        of_fleet = PValues(fit_calibration(self.judged_scores, rate))
        for code, rows in rows_by_group(self._codes).items():
            baseline, judged = self._fleet.baselines.get(code, self._fleet.others), ~np.isnan(scores[rows])
            if judged.sum() >= FEWEST_ROWS:
                set_threshold(baseline, scores[rows[judged]], of_fleet, rate)
                scores[rows] = scores[rows] * baseline.stretch + baseline.shift
        return scores[self.judged], None

    def completed(self, files: ModelFiles, trained: Trained) -> ModelFiles:
        files = self.with_guesser(files, trained, is_scaled=True)
        manifest = msgspec.structs.replace(files.manifest, schema=self._outer, fleet=self._fleet)
        return with_screening(replace(files, manifest=manifest))

    def history(self) -> dict[str, bytes]:
        return super().history() | {trained_rows.FILE: trained_rows.sketch(self._raw)}


def _as_the_graphs_see(schema: TableSchema, tensor: Array) -> TableSchema:
    inner = copy.deepcopy(schema)
    for index, column in enumerate(schema.columns):
        if isinstance(column, NumberColumn):
            specials = [SPECIAL * (1 + rank) for rank in range(len(column.specials))]
            ordinary = tensor[:, index][np.abs(tensor[:, index]) <= FARTHEST]
            inner.columns[index] = NumberColumn(
                column.name,
                mean=0.0,
                deviation=1.0,
                low=float(ordinary.min(initial=-1)),
                high=float(ordinary.max(initial=1)),
                specials=specials,
                has_missing=column.has_missing,
                limits=(-FARTHEST, FARTHEST) if column.limits else None,
            )
    return inner
