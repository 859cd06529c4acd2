"""Values that wait on disk, so that memory does not depend on how many there are."""

from __future__ import annotations

import io
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def spool() -> Iterator[Callable[[Any], Callable[[], Any]]]:
    """Gives a function that sets a value aside, and returns what fetches it. The file has no name to be found by."""
    with tempfile.TemporaryFile() as file:

        def set_aside(value: Any) -> Callable[[], Any]:
            position = file.seek(0, io.SEEK_END)
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

            def fetch() -> Any:
                file.seek(position)
                return pickle.load(file)

            return fetch

        yield set_aside
