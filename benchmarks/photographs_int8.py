"""What dynamic int8 in the backbone would gain and cost, on the models that `photographs.py` leaves in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime.quantization import quantize_dynamic

import latentd
from common import CACHE, DATA, detection, print_hardware, print_table, timed
from latentd.rows import Array
from latentd_runtime.sessions import open_session
from photographs import defective, files_of, pixels

_BATCH, _THREADS = 8, 2


def quantised(graph: Path) -> bytes:
    nodes = [node.name for node in onnx.load(graph).graph.node if node.name.startswith("/backbone/")]
    with TemporaryDirectory() as scratch:
        out = Path(scratch, graph.name)
        quantize_dynamic(graph, out, ["MatMul"], per_channel=True, nodes_to_quantize=nodes)
        return out.read_bytes()


def scores(graph: bytes, images: Array, batch: int) -> tuple[Array, float]:
    session = open_session(graph, _THREADS)
    feeds = ({session.get_inputs()[0].name: images[at : at + batch]} for at in range(0, len(images), batch))
    return timed(lambda: np.concatenate([session.run(["score"], feed)[0] for feed in feeds]))


def compared(name: str) -> Iterator[list[object]]:
    files, graph = files_of(DATA / name, "test"), CACHE / name / "scorer.onnx"
    images = pixels(files, latentd.load(CACHE / name).manifest.schema.shape)
    for precision, saved in (("float32", graph.read_bytes()), ("int8", quantised(graph))):
        (alone, seconds), (together, _) = (scores(saved, images, batch) for batch in (1, _BATCH))
        moved = f"{np.abs(together - alone).max():.2f}"
        yield [name, precision, detection(alone, defective(files))[0], len(files) / seconds, moved]


if __name__ == "__main__":
    print_hardware()
    header = ["product", "backbone", "image AUROC", "images a second", "most that a batch moves a score"]
    print_table("One image a call", header, [*compared("tiles"), *compared("commutators")])
