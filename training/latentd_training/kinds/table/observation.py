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
from latentd_training.kinds.table.states import GAP, States
from latentd_training.likelihoods import Bernoulli, ColumnGaussian
from latentd_training.networks.base import Network
from latentd_training.observation import Observation, TrainingBatch

_FARTHEST = 1e12  # in spreads; keeps every square finite in float32
_BEYOND_WEIGHT = 3.0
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
        return centre, column.deviation
    usual = float(np.quantile(gaps, 0.9, method="lower"))
    return centre, 2.5 * usual * float(np.minimum(gaps / usual, 100).mean())


class Reading(NamedTuple):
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
    number_of_slot: Tensor
    column_of_group: Tensor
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
            (*scale, column.low, column.high, column.deviation)
            for scale, column in zip(scales, numbers.values(), strict=True)
        ]
        by_fact = torch.tensor(facts, dtype=torch.float64).reshape(-1, 5).T
        for name, values in zip(("centres", "spreads", "lows", "highs", "deviations"), by_fact, strict=True):
            self.register_buffer(name, values.clone())
        number_columns = torch.tensor(list(numbers), dtype=torch.long)
        self.register_buffer("number_columns", number_columns)
        self.register_buffer("number_of_slot", (self.states.slot_columns[:, None] == number_columns).float())
        self.register_buffer("column_of_group", (self.states.columns[:, None] == torch.arange(self.columns)).float())
        # Where each column's number lies among the numbers; one past them for a column of categories.
        order = torch.full((self.columns,), self.numbers)
        order[number_columns] = torch.arange(self.numbers)
        self.register_buffer("column_order", order)
        self._has_stateful_numbers = bool(self.number_of_slot.any())

    def attach(self, network: Network) -> None:
        self.corruption = Corruption(self.numbers, self.states, network.width)

    def read(self, rows: Tensor) -> Reading:
        gaps = rows.isnan()
        scaled = ((self._numbers_of(rows) - self.centres) / self.spreads).float()
        numbers = torch.where(self._numbers_of(gaps), 0.0, scaled).clamp(-_FARTHEST, _FARTHEST)
        if not self.states.width:
            return Reading(numbers, None, gaps.float())
        hot = self.states.one_hot(torch.where(gaps, torch.tensor(GAP, dtype=torch.float64), rows))
        needs_state = torch.maximum(gaps.float(), (self.column_order == self.numbers).float())
        unknown = (needs_state - hot @ (self.states.members @ self.column_of_group)).relu()
        return Reading(self.only_ordinary(numbers, hot), hot, unknown)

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
        residual = ((self._numbers_of(rows) - self._in_units(means, None)) / self.deviations).float()
        residual = torch.where(residual.isnan(), 0.0, residual).clamp(-_FARTHEST, _FARTHEST)
        errors = residual * residual
        if self.states.width:
            missed = 1 - (-self.states.nll(logits, hot).relu()).exp()
            errors = self._by_column(self.only_ordinary(errors, hot), missed * missed)
        return torch.maximum(errors, self.read(rows).unknown)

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
        group_of = self.column_of_group.argmax(0)
        if not self.numbers:
            return values
        keeps_number = is_number.index_select(1, group_of) | (self.column_of_group.sum(0) == 0)
        numbers = numbers.index_select(1, self.column_order.clamp(max=self.numbers - 1))
        return torch.where(keeps_number, numbers, values.index_select(1, group_of))

    def parts(self, features: Tensor) -> tuple[Tensor, Tensor]:
        if not self.states.width:
            return features, features[:, :0]
        return features[:, : self.numbers], features[:, self.numbers :]

    def only_ordinary(self, by_number: Tensor, hot: Tensor) -> Tensor:
        """Zero where the cell is missing or special."""
        return by_number * (1 - hot @ self.number_of_slot) if self._has_stateful_numbers else by_number

    def _numbers_of(self, rows: Tensor) -> Tensor:
        return rows if self.numbers == self.columns else rows.index_select(1, self.number_columns)

    def _by_column(self, by_number: Tensor, by_group: Tensor) -> Tensor:
        total = by_group @ self.column_of_group
        return total + F.pad(by_number, (0, 1)).index_select(1, self.column_order) if self.numbers else total

    def _in_units(self, means: Tensor, noise: Tensor | None) -> Tensor:
        squashed = self.likelihood.mean(means)
        squashed = squashed if noise is None else squashed + noise * self.noise
        numbers = (unsquash(squashed) if self._squashes else squashed).double() * self.spreads + self.centres
        return torch.minimum(torch.maximum(numbers, self.lows), self.highs)
