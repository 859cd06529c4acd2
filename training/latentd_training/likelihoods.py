"""How likely a value is, given the decoder's output for it."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LOG_TWO_PI = math.log(2 * math.pi)


class Likelihood(nn.Module):
    def mean(self, output: Tensor) -> Tensor:
        raise NotImplementedError

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        """The negative log-likelihood of each value, in nats."""
        raise NotImplementedError

    def deviation(self) -> Tensor:
        raise NotImplementedError


class ColumnGaussian(Likelihood):
    """A learned deviation for each column."""

    # Without a floor, a column that is easy to predict would outweigh all others.
    _LEAST_DEVIATION = 0.05
    # The deviations must move faster than the weights, under the one learning rate.
    _HASTE = 10

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.raw_deviation = nn.Parameter(torch.full((columns,), -0.1))

    def mean(self, output: Tensor) -> Tensor:
        return output

    def deviation(self) -> Tensor:
        return self._LEAST_DEVIATION + F.softplus(self._HASTE * self.raw_deviation)

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        deviation = self.deviation()
        residual = (target - output) * (math.sqrt(0.5) / deviation)
        return torch.addcmul(deviation.log() + _LOG_TWO_PI / 2, residual, residual)


class SharedGaussian(Likelihood):
    """One variance for all values: in training, the one that fits the batch best, so it needs no tuning."""

    variance: Tensor

    def __init__(self, bounded: bool) -> None:
        super().__init__()
        self._bounded = bounded  # to values from 0 to 1
        self.register_buffer("variance", torch.tensor(1.0))

    def mean(self, output: Tensor) -> Tensor:
        return output.sigmoid() if self._bounded else output

    def deviation(self) -> Tensor:
        return self.variance.sqrt()

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        squared, variance = (self.mean(output) - target).square(), self.variance
        if self.training:
            variance = squared.detach().mean() + 1e-5
            self.variance.lerp_(variance, 0.25)
        return torch.addcmul((variance.log() + _LOG_TWO_PI) / 2, squared, 0.5 / variance)


class Bernoulli(Likelihood):
    def mean(self, output: Tensor) -> Tensor:
        return output.sigmoid()

    def deviation(self) -> Tensor:
        return torch.tensor(0.25)

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        return F.softplus(output) - output * target
