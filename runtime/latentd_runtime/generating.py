"""Preparing and finishing the operations that go through the latent space."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from latentd.calls import Call
from latentd.errors import InvalidInput, Unsupported
from latentd.results import Codes, Decoded, Result, Samples
from latentd.rows import Array, Rows
from latentd.values import label_key, listing
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import CODES, CONDITIONAL_CODES, DECODED, DECODER, ENCODER
from latentd_runtime.graphs import Graphs
from latentd_runtime.inputs import describe, rows_where
from latentd_runtime.kinds.base import Kind
from latentd_runtime.sampling import NO_LABEL, Draws, Mixture, draw
from latentd_runtime.stages import Stage, Work

# Far beyond any real code, and far below where float32 overflows in the decoder.
_LARGEST_CODE = 1e15
_SECOND_CHOICE = 1021.0  # brings up the later digits of a uniform draw, which make another


class Generating:
    def __init__(self, files: ModelFiles, graphs: Graphs, kind: Kind) -> None:
        self._kind, self._codec = kind, kind.codec
        self._version = files.version
        self._manifest = files.manifest
        self._conditional = files.manifest.labels.conditional
        self._classes = {label_key(label): index for index, label in enumerate(files.manifest.labels.classes)}
        self._encoder = Stage("encode", graphs, ENCODER, CONDITIONAL_CODES if self._conditional else CODES)
        self._decoder = Stage("decode", graphs, DECODER, DECODED)

    @cached_property
    def _mixture(self) -> Mixture:
        return Mixture(self._manifest.prior, self._manifest.latent_size)

    def encode(self, call: Call[Any]) -> Work:
        labels = self._condition(call, call.count)
        return self._encoding(call.rows, labels, lambda codes, _: Codes(codes[0], codes[1], self._version))

    def decode(self, call: Call[Any]) -> Work:
        latent, size = call.rows, self._manifest.latent_size
        if not isinstance(latent, np.ndarray) or latent.shape[1:] != (size,):
            raise InvalidInput(f"expected codes of shape [N, {size}], got {describe(latent)}")
        for row in rows_where(~(np.abs(latent.astype(np.float64)) < _LARGEST_CODE), every=False):
            raise InvalidInput(f"a code must be finite, and smaller than {_LARGEST_CODE:g}", row)
        if self._conditional and not call.labels:
            raise InvalidInput(f"a conditional model decodes with a label: {listing(self._manifest.labels.classes)}")
        return self._decoding(latent.astype(np.float32), [self._condition(call, call.count)])

    def reconstruct(self, call: Call[Any]) -> Work:
        labels = self._condition(call, call.count)
        return self._encoding(call.rows, labels, lambda codes, rows: self._decoding(codes[0], codes[2:], rows))

    def interpolate(self, call: Call[Any]) -> Work:
        position = np.linspace(0, len(call.rows) - 1, call.count)
        before = np.minimum(position.astype(int), len(call.rows) - 2)
        share = (position - before).astype(np.float32)[:, None]

        def walk(codes: Sequence[Array], rows: Array) -> Work:
            path = (1 - share) * codes[0][before] + share * codes[0][before + 1]
            nearest = position.round().astype(int)
            return self._decoding(path, [labels[nearest] for labels in codes[2:]], rows[nearest])

        return self._encoding(call.rows, self._condition(call, len(call.rows)), walk)

    def sample(self, call: Call[Any]) -> Work:
        manifest, seed = self._manifest, call.options.seed or 0
        labels = self._label_indexes(call, call.count)
        if call.labels and not self._conditional and (len(call.rows) or call.options.prior == "normal"):
            raise Unsupported("without --conditional, a label needs the fitted prior, and can't go with like")
        if work := self._kind.draw(call, labels, partial(self._with_codes, call)):
            return work
        draws = draw(seed, call.offset, call.count, manifest.latent_size, manifest.noise_size)
        if len(call.rows):
            return self._variations(call, labels, draws)
        chosen = self._mixture.choose(draws.choice, labels)
        fitted = call.options.prior == "fitted"
        latent = self._mixture.place(chosen, draws.latent) if fitted else draws.latent.copy()
        return self._sampling(call, latent, self._mixture.labels[chosen], draws)

    def _variations(self, call: Call[Any], labels: Array, draws: Draws) -> Work:
        source = (call.offset + np.arange(call.count)) % len(call.rows)

        def vary(codes: Sequence[Array], rows: Array) -> Work:
            latent = codes[0][source] + np.exp(codes[1][source] / 2) * draws.latent
            # A label that was asked for redraws the row as that class.
            chosen = codes[2][source] if self._conditional and not call.labels else labels
            return self._sampling(call, latent, chosen, draws, rows[source])

        return self._encoding(call.rows, np.full(len(call.rows), NO_LABEL), vary)

    def _encoding(self, rows: Rows, labels: Array, finish: Callable[[Sequence[Array], Array], Result | Work]) -> Work:
        tensor = self._codec.read(rows).checked()
        inputs = [self._kind.for_graphs(tensor), *[labels] * self._conditional]
        return Work(self._encoder, inputs, lambda codes: finish(codes, tensor))

    def _decoder_inputs(self, latent: Array, labels: Sequence[Array], noise: Array | None) -> list[Array]:
        inputs = [latent, *labels] if self._conditional else [latent]
        if size := self._manifest.noise_size:
            inputs.append(np.zeros((len(latent), size), np.float32) if noise is None else noise)
        return inputs

    def _decoding(self, latent: Array, labels: Sequence[Array], originals: Array | None = None) -> Work:
        def finish(outputs: Sequence[Array]) -> Decoded:
            return Decoded(self._codec.write(self._kind.from_graphs(outputs[0], originals)), self._version)

        return Work(self._decoder, self._decoder_inputs(latent, labels, None), finish)

    def _sampling(
        self, call: Call[Any], latent: Array, labels: Array, draws: Draws, originals: Array | None = None
    ) -> Work:
        def finish(outputs: Sequence[Array]) -> Result | Work:
            decoded = self._kind.from_graphs(outputs[0], originals, draws.choice * _SECOND_CHOICE % 1)
            return self._kind.finish_samples(call, decoded, partial(self._samples, call, latent))

        return Work(self._decoder, self._decoder_inputs(latent, [labels], draws.noise), finish)

    def _with_codes(self, call: Call[Any], tensor: Array, labels: Array) -> Work:
        inputs = [self._kind.for_graphs(tensor), *[labels] * self._conditional]
        return Work(self._encoder, inputs, lambda codes: self._samples(call, codes[0], tensor))

    def _samples(self, call: Call[Any], latent: Array, tensor: Array) -> Samples:
        return Samples(self._kind.write_samples(call, tensor), latent, call.options.seed or 0, self._version)

    def _condition(self, call: Call[Any], count: int) -> Array:
        if call.labels and not self._conditional:
            raise Unsupported(f"{call.operation.name} takes a label only if the model was trained with --conditional")
        return self._label_indexes(call, count)

    def _label_indexes(self, call: Call[Any], count: int) -> Array:
        if not call.labels:
            return np.full(count, NO_LABEL, np.int64)
        if not self._classes:
            raise Unsupported("this model was trained without labels")
        known = {label: self._classes.get(label_key(label), NO_LABEL) for label in set(call.labels)}
        indexes = np.array([known[label] for label in call.labels], np.int64)
        for row in rows_where(indexes == NO_LABEL, every=False):
            problem = f"the label must be one of {listing(self._manifest.labels.classes)}"
            raise InvalidInput(problem, row if len(indexes) > 1 else None)
        return np.broadcast_to(indexes, count).copy()
