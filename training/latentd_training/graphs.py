"""A trained VAE and its score as the model folder's graphs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from latentd.rows import Array
from latentd_export.graphs import export_graph
from latentd_runtime.graph_names import GraphFile
from latentd_training.kinds.table.score import WithUnknowns
from latentd_training.scores import Score, run


class _Graph(nn.Module):
    def __init__(self, score: Score, compute: Callable[..., tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.score = score  # so that the exporter finds the weights
        self._compute = compute

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._compute(*inputs)


def export_graphs(score: Score, rows: Array, generator: np.random.Generator) -> dict[GraphFile, bytes]:
    """`rows` are real ones, on which each graph is compared with torch."""
    vae, observation = score.vae, score.vae.observation

    def scorer(rows: Tensor) -> tuple[Tensor, ...]:
        passed = run(vae, rows)
        scores, heat = score(passed)
        # Two outputs can't be one value, as they are for the reconstruction score.
        results = scores * 1.0 if scores is passed.reconstruction_error else scores, passed.reconstruction_error
        return results if isinstance(score, WithUnknowns) else (*results, heat)

    def explainer(rows: Tensor) -> tuple[Tensor, ...]:
        assert isinstance(score, WithUnknowns)
        passed = run(vae, rows)
        return score(passed)[0], passed.reconstruction_error, *score.explain(passed)

    def encoder(rows: Tensor, label: Tensor | None = None) -> tuple[Tensor, ...]:
        posterior = vae.encode(observation.features(rows), label)
        codes = [posterior.mean, posterior.log_variance]
        if observation.examples_per_row > 1:
            codes = [code.reshape(-1, observation.examples_per_row, vae.latent).mean(1) for code in codes]
        return (*codes,) if posterior.label is None else (*codes, posterior.label)

    def decoder(latent: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        output = vae.decode(latent, others[0] if vae.classes else None)[0]
        return (observation.rows(output, others[-1] if observation.noise_size else None),)

    graphs: dict[GraphFile, bytes] = {}

    def add(
        name: GraphFile, compute: Callable[..., tuple[Tensor, ...]], inputs: dict[str, Array], *outputs: str
    ) -> None:
        graphs[name] = export_graph(_Graph(score, compute), inputs, outputs)

    if isinstance(score, WithUnknowns):
        add("scorer.onnx", scorer, {"rows": rows}, "score", "reconstruction_error")
        add("explainer.onnx", explainer, {"rows": rows}, "score", "reconstruction_error", "blame", "expected")
    else:
        add("scorer.onnx", scorer, {"rows": rows}, "score", "reconstruction_error", "heatmap")
    label = {"label": np.arange(len(rows)) % vae.classes} if vae.classes else {}
    add("encoder.onnx", encoder, {"rows": rows, **label}, "mean", "log_variance", *["used_label"] * len(label))
    if observation.draws_rows:
        latent, noise = (
            generator.standard_normal((len(rows), size), np.float32) for size in (vae.latent, observation.noise_size)
        )
        add("decoder.onnx", decoder, {"latent": latent, **label, **({"noise": noise} if noise.size else {})}, "decoded")
    return graphs
