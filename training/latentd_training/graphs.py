"""A trained VAE and its score as the model folder's graphs."""

from __future__ import annotations

import numpy as np
from torch import Tensor, nn

from latentd.rows import Array
from latentd_export.graphs import export_graph
from latentd_runtime.graph_names import CODES, CONDITIONAL_CODES, DECODED, DECODER, ENCODER, GraphFile
from latentd_training.scores import Compute, Score


class _Graph(nn.Module):
    def __init__(self, score: Score, compute: Compute) -> None:
        super().__init__()
        self.score = score  # so that the exporter finds the weights
        self._compute = compute

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._compute(*inputs)


def export_graphs(score: Score, rows: Array, generator: np.random.Generator) -> dict[GraphFile, bytes]:
    """`rows` are real ones, on which each graph is compared with torch."""
    vae, observation = score.vae, score.vae.observation

    def encoder(rows: Tensor, label: Tensor | None = None) -> tuple[Tensor, ...]:
        posterior = vae.encode(observation.features(rows), label)
        codes = [posterior.mean, posterior.log_variance]
        if observation.examples_per_row > 1:
            codes = [code.reshape(-1, observation.examples_per_row, vae.latent).mean(1) for code in codes]
        return (*codes,) if posterior.label is None else (*codes, posterior.label)

    def decoder(latent: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        output = vae.decode(latent, others[0] if vae.classes else None)[0]
        return (observation.rows(output, others[-1] if observation.noise_size else None),)

    def exported(compute: Compute, inputs: dict[str, Array], outputs: list[str]) -> bytes:
        return export_graph(_Graph(score, compute), inputs, outputs)

    graphs = {name: exported(compute, {"rows": rows}, outputs) for name, (compute, outputs) in score.graphs().items()}
    label = {"label": np.arange(len(rows)) % vae.classes} if vae.classes else {}
    graphs[ENCODER] = exported(encoder, {"rows": rows, **label}, CONDITIONAL_CODES if label else CODES)
    if observation.draws_rows:
        latent, noise = (
            generator.standard_normal((len(rows), size), np.float32) for size in (vae.latent, observation.noise_size)
        )
        inputs: dict[str, Array] = {"latent": latent, **label, **({"noise": noise} if noise.size else {})}
        graphs[DECODER] = exported(decoder, inputs, DECODED)
    return graphs
