"""Tables: numbers with a Gaussian likelihood, and states with a categorical one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.kinds.table.schema import NumberColumn, TableSchema
from latentd_training.kinds.table.corruption import Corruption
from latentd_training.kinds.table.rounding import Unrounding, spellings_of
from latentd_training.kinds.table.states import GAP, States
from latentd_training.kinds.table.sums import SumByOwner
from latentd_training.likelihoods import Bernoulli, ColumnGaussian
from latentd_training.networks.base import Network
from latentd_training.observation import Observation, TrainingBatch

_FARTHEST = 1e12  # in spreads; keeps every square finite in float32
_BEYOND_WEIGHT = 3.0
_CONSTANT_SPREAD = 0.05  # of its value: a column that never moved may still waver, but not halve
_BEND = 4.0  # numbers are about linear within this many spreads, and logarithmic beyond


def squash(numbers: Tensor) -> Tensor:
    """A scaled asinh, spelled out because ONNX Runtime has none on CUDA."""
    size = numbers.abs() / _BEND
    return numbers.sign() * (_BEND * (size + (size * size + 1).sqrt()).log())


def unsquash(squashed: Tensor) -> Tensor:
    grown = (squashed / _BEND).clamp(-60, 60).exp()
    return (grown - 1 / grown) * (_BEND / 2)


def _centre_and_spread(values: Array, column: NumberColumn) -> tuple[float, float]:
    """The median, and the mean distance from it of the values that differ from it. So neither a mostly
    constant column nor one with a few wild values is blown up or crushed."""
    ordinary = values[(values >= column.low) & (values <= column.high)]
    centre = float(np.quantile(ordinary, 0.5, method="lower")) if len(ordinary) else column.mean
    gaps = np.abs(ordinary / 2 - centre / 2)
    gaps = gaps[gaps > 1e-15 * abs(centre)]
    if not len(gaps):
        return centre, column.deviation * (_CONSTANT_SPREAD if column.low == column.high != 0 else 1)
    usual = float(np.quantile(gaps, 0.9, method="lower"))
    return centre, 2.5 * usual * float(np.minimum(gaps / usual, 100).mean())


class Reading(NamedTuple):
    rows: Tensor  # with each rounded number as the value that it stands for
    numbers: Tensor  # in spreads from the centre; 0 where the cell holds no ordinary number
    hot: Tensor | None
    unknown: Tensor  # [N, columns]: 1 for a category, or a gap, that training never saw


class TableObservation(Observation):
    """Features are the squashed numbers, and then the states."""

    number_columns: Tensor
    centres: Tensor
    spreads: Tensor
    lows: Tensor
    highs: Tensor
    deviations: Tensor
    floors: Tensor
    ceilings: Tensor
    group_of_column: Tensor
    has_states: Tensor
    column_order: Tensor

    def __init__(self, schema: TableSchema, rows: Tensor, bernoulli: bool) -> None:
        super().__init__()
        numbers = {index: column for index, column in enumerate(schema.columns) if isinstance(column, NumberColumn)}
        for column in numbers.values():
            if bernoulli and not 0 <= column.low <= column.high <= 1:
                raise InvalidInput("a Bernoulli likelihood needs values from 0 to 1", column=column.name)
        self.states = States(schema.columns)
        self.numbers, self.columns = len(numbers), len(schema.columns)
        self.shape = (self.numbers + self.states.width,)
        self.noise_size = self.shape[0] + 2 * self.states.groups
        self.likelihood = Bernoulli() if bernoulli else ColumnGaussian(self.numbers)
        self._squashes = not bernoulli
        self.corruption: Corruption | None = None

        sample = rows[:: max(1, len(rows) // 100_000)].numpy().T
        scales = [
            (0.0, 1.0) if bernoulli else _centre_and_spread(sample[index], column) for index, column in numbers.items()
        ]
        facts = [
            (*scale, column.low, column.high, column.deviation, *column.possible)
            for scale, column in zip(scales, numbers.values(), strict=True)
        ]
        by_fact = torch.tensor(facts, dtype=torch.float64).reshape(-1, 7).T
        names = ("centres", "spreads", "lows", "highs", "deviations", "floors", "ceilings")
        for name, values in zip(names, by_fact, strict=True):
            self.register_buffer(name, values.clone())
        number_columns = torch.tensor(list(numbers), dtype=torch.long)
        self.register_buffer("number_columns", number_columns)
        # Where each column's number lies among the numbers; one past them for a column of categories.
        order = torch.full((self.columns,), self.numbers)
        order[number_columns] = torch.arange(self.numbers)
        self.register_buffer("column_order", order)
        groups = self.states.columns
        number_of_slot = order[self.states.slot_columns]
        self.slots_by_number = SumByOwner(number_of_slot.where(number_of_slot < self.numbers, -1), self.numbers)
        self.groups_by_column = SumByOwner(groups, self.columns)
        group_of_column = torch.full((self.columns,), -1).index_put_((groups,), torch.arange(len(groups)))
        self.register_buffer("group_of_column", group_of_column.clamp(min=0))
        self.register_buffer("has_states", group_of_column >= 0)
        self._has_stateful_numbers = bool((number_of_slot < self.numbers).any())
        self.has_limits = any(column.limits for column in numbers.values())
        spellings = {
            index: spellings_of(column, sample[index], spread)
            for (index, column), (_, spread) in zip(numbers.items(), scales, strict=True)
        }
        self.unrounded = Unrounding(spellings, self.columns)

    def attach(self, network: Network) -> None:
        self.corruption = Corruption(self.numbers, self.states, network.width)

    def read(self, rows: Tensor) -> Reading:
        # A fleet adds columns for the score alone.
        rows = self.unrounded(rows[:, : self.columns] if rows.shape[1] > self.columns else rows)
        gaps = rows.isnan()
        scaled = ((self._numbers_of(rows) - self.centres) / self.spreads).float()
        numbers = torch.where(self._numbers_of(gaps), 0.0, scaled).clamp(-_FARTHEST, _FARTHEST)
        if not self.states.width:
            return Reading(rows, numbers, None, gaps.float())
        hot = self.states.one_hot(torch.where(gaps, torch.tensor(GAP, dtype=torch.float64), rows))
        needs_state = torch.maximum(gaps.float(), (self.column_order == self.numbers).float())
        unknown = (needs_state - self.groups_by_column(self.states.by_group(hot))).relu()
        return Reading(rows, self.only_ordinary(numbers, hot), hot, unknown)

    def impossible(self, reading: Reading) -> Tensor:
        """[N, columns]: 1 for an ordinary number that is past its column's limits."""
        numbers = self._numbers_of(reading.rows)
        past = ((numbers < self.floors) | (numbers > self.ceilings)).float()
        return self._numbers_by_column(past if reading.hot is None else self.only_ordinary(past, reading.hot))

    def points(self, rows: Tensor) -> Tensor:
        """As the features, but not squashed."""
        _, numbers, hot, _ = self.read(rows)
        return numbers if hot is None else torch.cat([numbers, hot], 1) if self.numbers else hot

    def features_of(self, reading: Reading) -> Tensor:
        squashed = squash(reading.numbers) if self._squashes else reading.numbers
        return (
            squashed if reading.hot is None else torch.cat([squashed, reading.hot], 1) if self.numbers else reading.hot
        )

    def features(self, rows: Tensor) -> Tensor:
        return self.features_of(self.read(rows))

    def training_batch(self, stored: Tensor) -> TrainingBatch:
        return (
            self.corruption.training_batch(stored)
            if self.corruption and self.training
            else TrainingBatch(stored, stored)
        )

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        if not self.states.width:
            return self.likelihood.nll(output, target).sum(1)
        (means, logits), (numbers, hot) = self.parts(output), self.parts(target)
        total = self.states.nll(logits, hot).sum(1)
        return total + self.only_ordinary(self.likelihood.nll(means, numbers), hot).sum(1) if self.numbers else total

    def head_loss(self, hidden: Tensor, trunk: Tensor, batch: TrainingBatch) -> Tensor | None:
        return self.corruption.loss(hidden, batch.marks) if self.corruption and batch.marks is not None else None

    def surprises(self, features: Tensor, output: Tensor, beyond: Tensor | None = None) -> Tensor:
        """[N, columns]: each number's squared residual in deviations, and twice each state's log-loss.

        For blame, `beyond` is how far each feature lies outside its usual range. That then counts too,
        and a state that is likelier than not does not."""
        (means, logits), (numbers, hot) = self.parts(output), self.parts(features)
        residual = (numbers - self.likelihood.mean(means)) / self.likelihood.deviation()
        squared, excused = residual * residual, 0.0
        if beyond is not None:
            squared, excused = squared + (_BEYOND_WEIGHT * self.parts(beyond)[0]).square(), math.log(2)
        if not self.states.width:
            return squared
        return self._by_column(self.only_ordinary(squared, hot), 2 * (self.states.nll(logits, hot) - excused).relu())

    def squared_errors(self, rows: Tensor, features: Tensor, output: Tensor) -> Tensor:
        """A state's error is the square of the probability that the decoder gave all the others."""
        (means, logits), hot = self.parts(output), self.parts(features)[1]
        reading = self.read(rows)
        residual = ((self._numbers_of(reading.rows) - self._in_units(means, None)) / self.deviations).float()
        residual = torch.where(residual.isnan(), 0.0, residual).clamp(-_FARTHEST, _FARTHEST)
        errors = residual * residual
        if self.states.width:
            missed = 1 - (-self.states.nll(logits, hot).relu()).exp()
            errors = self._by_column(self.only_ordinary(errors, hot), missed * missed)
        return torch.maximum(errors, reading.unknown)

    def fit_noise(self, features: Tensor, output: Tensor) -> None:
        """Samples get the noise that clean rows leave. The likelihood's is wider, having seen corrupted ones."""
        (means, _), (numbers, hot) = self.parts(output), self.parts(features)
        counted = self.only_ordinary(torch.ones_like(numbers), hot)
        self.noise = (
            ((numbers - self.likelihood.mean(means)).square() * counted).sum(0) / counted.sum(0).clamp(min=1)
        ).sqrt()

    def rows(self, output: Tensor, noise: Tensor | None = None) -> Tensor:
        means, logits = self.parts(output)
        number_noise, state_noise = (None, None) if noise is None else self.parts(noise)
        numbers = self._in_units(means, number_noise)
        if not self.states.width:
            return numbers
        values, is_number = self.states.choose(logits, state_noise)
        if not self.numbers:
            return values
        keeps_number = is_number.index_select(1, self.group_of_column) | ~self.has_states
        numbers = numbers.index_select(1, self.column_order.clamp(max=self.numbers - 1))
        return torch.where(keeps_number, numbers, values.index_select(1, self.group_of_column))

    def parts(self, features: Tensor) -> tuple[Tensor, Tensor]:
        if not self.states.width:
            return features, features[:, :0]
        return features[:, : self.numbers], features[:, self.numbers :]

    def only_ordinary(self, by_number: Tensor, hot: Tensor) -> Tensor:
        """Zero where the cell is missing or special."""
        return by_number * (1 - self.slots_by_number(hot)) if self._has_stateful_numbers else by_number

    def _numbers_of(self, rows: Tensor) -> Tensor:
        return rows if self.numbers == self.columns else rows.index_select(1, self.number_columns)

    def _numbers_by_column(self, by_number: Tensor) -> Tensor:
        if self.numbers == self.columns:
            return by_number
        return F.pad(by_number, (0, 1)).index_select(1, self.column_order)

    def _by_column(self, by_number: Tensor, by_group: Tensor) -> Tensor:
        total = self.groups_by_column(by_group)
        return total + self._numbers_by_column(by_number) if self.numbers else total

    def _in_units(self, means: Tensor, noise: Tensor | None) -> Tensor:
        squashed = self.likelihood.mean(means)
        squashed = squashed if noise is None else squashed + noise * self.noise
        numbers = (unsquash(squashed) if self._squashes else squashed).double() * self.spreads + self.centres
        return torch.minimum(torch.maximum(numbers, self.lows), self.highs)
