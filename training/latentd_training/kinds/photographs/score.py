"""The default score for photographs: how far the worst patches stand out, unless the frame shows nothing."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor

from latentd_training.kinds.frames import VoidFrames, detail
from latentd_training.kinds.photographs.judge import Judge
from latentd_training.kinds.photographs.observation import Patches
from latentd_training.scores import Pass, Score
from latentd_training.vae import Vae

_VOID = 100.0  # what a blank frame adds, where a defect scores about 2


class PatchScore(Score):
    def __init__(self, vae: Vae, judge: Judge, void: VoidFrames) -> None:
        super().__init__(vae)
        self.judge, self.void = judge, void

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        scores, heat = self.judge(passed.features)
        void = _VOID * self.void(detail(cast(Patches, self.vae.observation).images(passed.rows)))
        return scores + void, torch.maximum(heat, void.reshape(-1, 1, 1))
