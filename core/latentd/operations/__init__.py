"""Each method as one record, for the model in process, both clients and the server's transports."""

from latentd.calls import Operation
from latentd.operations.describing import GET_MODEL, LIST_MODELS, info, models
from latentd.operations.filling import FILL, fill
from latentd.operations.latent import (
    DECODE,
    ENCODE,
    INTERPOLATE,
    RECONSTRUCT,
    decode,
    encode,
    interpolate,
    reconstruct,
)
from latentd.operations.methods import Awaited, Blocking
from latentd.operations.sampling import SAMPLE, sample
from latentd.operations.scoring import SCORE, score

OPERATIONS: dict[str, Operation] = {
    operation.name: operation
    for operation in (SCORE, ENCODE, DECODE, RECONSTRUCT, INTERPOLATE, SAMPLE, FILL, GET_MODEL, LIST_MODELS)
}

__all__ = [
    "DECODE",
    "ENCODE",
    "FILL",
    "GET_MODEL",
    "INTERPOLATE",
    "LIST_MODELS",
    "OPERATIONS",
    "RECONSTRUCT",
    "SAMPLE",
    "SCORE",
    "Awaited",
    "Blocking",
    "decode",
    "encode",
    "fill",
    "info",
    "interpolate",
    "models",
    "reconstruct",
    "sample",
    "score",
]
