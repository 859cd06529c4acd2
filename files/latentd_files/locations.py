"""Paths and URIs to locations."""

from __future__ import annotations

import os
import re

from latentd.errors import InvalidInput
from latentd_files.stores import Disk, Location


def locate(path: str | os.PathLike[str]) -> Location:
    text = os.fspath(path)
    if text.startswith(("s3://", "gs://", "az://", "abfs://", "abfss://")):
        from latentd_files.objects import InBucket  # a server with models on disk never loads Arrow

        return InBucket(text)
    if not text or re.match(r"\w+://", text):
        raise InvalidInput(f"expected a path or an s3://, gs://, az:// or abfss:// URI, got {text!r}")
    return Disk(os.path.expanduser(text))  # noqa: PTH111  (Path would respell it)
