"""Adding up features by what they belong to, at a cost that grows no faster than their number."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Up to here one matrix product is the fastest way.
_LARGEST_MATRIX = 2**15


class SumByOwner(nn.Module):
    """[N, features] to [N, count]. `owners` has each feature's place in the result, or -1 for none."""

    matrix: Tensor | None
    order: Tensor
    places: Tensor

    def __init__(self, owners: Tensor, count: int) -> None:
        super().__init__()
        is_small = len(owners) * count <= _LARGEST_MATRIX
        matrix = (owners[:, None] == torch.arange(count)).float() if is_small else None
        # Otherwise owners with equally many features are lined up, and summed as one block.
        owned = (owners >= 0).nonzero()[:, 0]
        sizes = owners[owned].bincount(minlength=count)
        ranks = sizes.argsort(stable=True).argsort()
        distinct, repeats = sizes[sizes > 0].unique(return_counts=True)
        self._blocks = list(zip(repeats.tolist(), distinct.tolist(), strict=True))
        self.register_buffer("matrix", matrix, persistent=False)
        self.register_buffer("order", owned[ranks[owners[owned]].argsort(stable=True)], persistent=False)
        self.register_buffer("places", (ranks + 1 - (sizes == 0).sum()).clamp(min=0), persistent=False)

    def __call__(self, features: Tensor) -> Tensor:
        return self.forward(features)

    def forward(self, features: Tensor) -> Tensor:
        if self.matrix is not None:
            return features @ self.matrix
        parts = features.index_select(1, self.order).split([count * size for count, size in self._blocks], 1)
        sums = [part.reshape(-1, *block).sum(2) for part, block in zip(parts, self._blocks, strict=True)]
        return F.pad(torch.cat(sums, 1), (1, 0)).index_select(1, self.places)
