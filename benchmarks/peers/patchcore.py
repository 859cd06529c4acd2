"""patchcore.py TRAINING.npy TEST.npy OUT.npy: anomalib's PatchCore with a 10% bank. Prints its images a second.

Its default backbone is wide_resnet50_2. PATCHCORE_BACKBONE names another of timm's.
"""

import os
import sys
import time

import numpy as np
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel

MEAN, DEVIATION = (torch.tensor(values).view(3, 1, 1) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def batches(file):
    return ((part.permute(0, 3, 1, 2) / 255 - MEAN) / DEVIATION for part in torch.from_numpy(np.load(file)).split(8))


torch.manual_seed(0)
model = PatchcoreModel(["layer2", "layer3"], os.environ.get("PATCHCORE_BACKBONE", "wide_resnet50_2"))
with torch.no_grad():
    model.train()
    for batch in batches(sys.argv[1]):
        model(batch)
    # A random bank, because its greedy choice of a tenth of the patches takes hours on a CPU. Scoring costs the same.
    patches = torch.cat(model.embedding_store)
    model.memory_bank, model.embedding_store = patches[torch.randperm(len(patches))[: len(patches) // 10]], []
    del patches
    model.eval()
    started = time.perf_counter()
    scores = torch.cat([model(batch).pred_score.flatten() for batch in batches(sys.argv[2])])
    print(len(scores) / (time.perf_counter() - started))
np.save(sys.argv[3], scores.numpy())
