"""Adam in the eigenbasis of each layer's gradients: one-sided SOAP (Vyas et al., 2024).

A table's inputs are strongly correlated, and plain Adam gets less far in the same steps.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_WIDEST_ROTATED = 600
_PACE_OF_WIDE = 30.0
_STEPS_PER_BASIS = 30
_MOMENTUM, _SMOOTHING = 0.9, 0.98


class _Moments:
    def __init__(self, weight: Tensor) -> None:
        self.weight, self.mean, self.square = weight, torch.zeros_like(weight), torch.zeros_like(weight)
        is_rotated = weight.ndim == 2 and weight.shape[1] <= _WIDEST_ROTATED
        self.covariance = torch.zeros(weight.shape[1], weight.shape[1]) if is_rotated else None
        # Without a rotation, the steps of a wide layer's weights add up.
        self.pace = 1.0 if is_rotated or weight.ndim == 1 else _PACE_OF_WIDE / weight.shape[1]
        self.basis: Tensor | None = None
        self.mask: Tensor | None = None

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        gradient = gradient if self.mask is None else gradient * self.mask
        if self.covariance is not None:
            if step % 3 == 0 or step < _STEPS_PER_BASIS:
                self.covariance.addmm_(gradient.T, gradient, beta=0.95)
            if step % _STEPS_PER_BASIS == 5:
                self._turn(self.covariance)
        if self.basis is not None:
            gradient = gradient @ self.basis
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.square.mul_(_SMOOTHING).addcmul_(gradient, gradient, value=1 - _SMOOTHING)
        direction = self.mean * (self.square + 1e-16).rsqrt_()
        direction = direction if self.basis is None else direction @ self.basis.T
        return direction if self.mask is None else direction.mul_(self.mask)

    def _turn(self, covariance: Tensor) -> None:
        """One step of power iteration keeps the basis near the eigenvectors, and each vector in its place."""
        before = torch.eye(len(covariance)) if self.basis is None else self.basis
        moved = (covariance / (covariance.trace() + 1e-30)) @ before + 1e-7 * before
        self.basis = torch.linalg.qr(moved[:, (moved * before).sum(0).argsort(descending=True, stable=True)]).Q
        turn = before.T @ self.basis
        self.mean, self.square = self.mean @ turn, self.square @ turn.square()


class Soap:
    def __init__(self, network: nn.Module, weight_decay: float, masks: Sequence[Tensor] = ()) -> None:
        """`masks` say which entries of each weight matrix may move."""
        self._moments, self._decay, self._step = list(map(_Moments, network.parameters())), weight_decay, 0
        for moments, mask in zip((each for each in self._moments if each.weight.ndim == 2), masks, strict=False):
            moments.mask = mask.float()

    def step(self, loss: Tensor, rate: float) -> None:
        gradients = torch.autograd.grad(loss, [moments.weight for moments in self._moments])
        self._step += 1
        unbiased = (1 - _SMOOTHING**self._step) ** 0.5 / (1 - _MOMENTUM**self._step)
        with torch.no_grad():
            for moments, gradient in zip(self._moments, gradients, strict=True):
                if gradient.ndim == 2:
                    moments.weight.mul_(1 - rate * self._decay)
                moments.weight.add_(moments.direction(gradient, self._step), alpha=-rate * unbiased * moments.pace)
