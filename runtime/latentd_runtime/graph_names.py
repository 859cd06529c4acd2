"""The names of a model's graphs and of their outputs, for those who write them and those who run them."""

from __future__ import annotations

from typing import Final, Literal, TypeAlias

GraphFile: TypeAlias = Literal[
    "scorer.onnx", "explainer.onnx", "encoder.onnx", "decoder.onnx", "guesser.onnx", "drawer.onnx", "windows.onnx"
]
SCORER: Final = "scorer.onnx"
EXPLAINER: Final = "explainer.onnx"
ENCODER: Final = "encoder.onnx"
DECODER: Final = "decoder.onnx"
GUESSER: Final = "guesser.onnx"
DRAWER: Final = "drawer.onnx"
WINDOW_SCORER: Final = "windows.onnx"

SCORES = ["score", "reconstruction_error"]
HEATED_SCORES = [*SCORES, "heatmap"]
EXPLAINED_SCORES = [*SCORES, "blame"]
CODES = ["mean", "log_variance"]
# A conditional encoder also tells which label it used, having guessed any that was not given.
CONDITIONAL_CODES = [*CODES, "used_label"]
DECODED = ["decoded"]
ODDS = ["odds"]
DRAWN = ["cells"]
