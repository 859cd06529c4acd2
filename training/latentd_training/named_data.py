"""Data sets by name. Each is kept as ordinary files in the user's cache, and read like any other."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from latentd.errors import InvalidInput, Unavailable, needs_extra
from latentd.rows import Array
from latentd_files.locations import locate
from latentd_files.sources import UNSTATED, FileOptions, Source, find_sources
from latentd_files.stores import Location

_DOWNLOADED = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


def find_data(specs: Iterable[str], without: Sequence[Location] = (), options: FileOptions = UNSTATED) -> list[Source]:
    """Like `find_sources`, with names too. A file or folder of the same name wins."""
    sources = []
    for spec in specs:
        if (spec == "digits" or spec in _DOWNLOADED) and not _is_data_here(spec):
            with needs_extra("cpu,train"):
                sources += [replace(source, name=spec) for source in find_sources([str(_cached(spec))])]
        else:
            sources += find_sources([spec], without, options)
    if not sources:
        raise InvalidInput("no data was given")
    return sources


def _is_data_here(name: str) -> bool:
    return Path(name).exists() and not Path(name, "model.json").exists()


def digits() -> tuple[Array, Array]:
    """scikit-learn's 8x8 digits as uint8 images from 0 to 255, and their labels."""
    from sklearn.datasets import load_digits

    bundled = load_digits()
    return (bundled.images * (255 / 16)).round().astype(np.uint8), bundled.target


def _cached(name: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "latentd")
    if name == "digits":
        file = cache / "digits.npz"
        if not file.exists():
            images, labels = digits()
            with locate(file).replacing() as stream:
                np.savez(stream, X=images, y=labels)
        return file
    raw, whole = cache / _DOWNLOADED[name] / "raw", cache / _DOWNLOADED[name] / "complete"
    if not whole.exists():
        from torchvision import datasets

        for unpacked in raw.glob("*-ubyte"):  # torchvision would trust one that was cut short
            unpacked.unlink()
        try:
            with contextlib.redirect_stdout(sys.stderr):
                getattr(datasets, _DOWNLOADED[name])(cache, download=True)
        except (RuntimeError, OSError):
            raise Unavailable(f"{name} could not be downloaded; if you have its IDX files, give their folder") from None
        whole.touch()
    return raw / "train-images-idx3-ubyte"
