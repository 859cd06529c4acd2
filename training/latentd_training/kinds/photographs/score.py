"""The default score for photographs: how far the worst patches stand out, unless the frame shows nothing."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor

from latentd_training.kinds.frames import VoidFrames, detail
from latentd_training.kinds.photographs.judge import Seen
from latentd_training.kinds.photographs.observation import Patches
from latentd_training.kinds.photographs.panel import Panel
from latentd_training.kinds.photographs.spotter import Spotter
from latentd_training.scores import Pass, Score
from latentd_training.vae import Vae

_VOID = 100.0  # what a blank frame adds, where a defect scores about 2


class PatchScore(Score):
    has_light_tail = True  # it is a logarithm

    def __init__(self, vae: Vae, spotter: Spotter, panel: Panel, void: VoidFrames) -> None:
        super().__init__(vae)
        self.spotter, self.panel, self.void = spotter, panel, void

    def forward(self, passed: Pass) -> tuple[Tensor, Tensor]:
        patches = cast(Patches, self.vae.observation)
        features = passed.features.reshape(-1, patches.examples_per_row, *patches.shape)
        scores, heat = self.panel(Seen(features, self.spotter(patches.levelled(passed.rows))))
        void = _VOID * self.void(detail(patches.images(passed.rows)))
        whole = void.reshape(-1, 1, 1)  # hotter than any patch, so that its box is the whole frame
        return scores + void, torch.where(whole > 0, whole + heat.amax((1, 2), True), heat)
