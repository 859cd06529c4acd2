"""Arrow's file system for a bucket, set up from the variables that each cloud's own tools read."""

from __future__ import annotations

import functools
import os
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import pyarrow.fs

from latentd.errors import InvalidInput

_GOOGLE_PATIENCE = timedelta(seconds=30)  # by default its client tries for a quarter of an hour


@functools.cache
def file_system(root: str) -> Any:
    scheme, _, bucket = root.partition("://")
    return {"s3": _amazon, "gs": _google}.get(scheme, _azure)(bucket)


def _amazon(bucket: str) -> Any:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return pyarrow.fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else pyarrow.fs.resolve_s3_region(bucket)),
        allow_delayed_open=True,
    )


def _google(bucket: str) -> Any:
    if not (emulator := os.environ.get("STORAGE_EMULATOR_HOST")):
        return pyarrow.fs.GcsFileSystem(retry_time_limit=_GOOGLE_PATIENCE)
    endpoint = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
    return pyarrow.fs.GcsFileSystem(
        anonymous=True, scheme=endpoint.scheme, endpoint_override=endpoint.netloc, retry_time_limit=_GOOGLE_PATIENCE
    )


def _azure(container: str) -> Any:
    """It is NAME, or NAME@ACCOUNT.dfs.core.windows.net."""
    pairs = (pair.partition("=") for pair in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    stated = {name.strip(): value for name, _, value in pairs}
    account = (
        container.partition("@")[2].partition(".")[0]
        or stated.get("AccountName")
        or os.environ.get("AZURE_STORAGE_ACCOUNT")
    )
    if not account:
        raise InvalidInput("name the Azure account in AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING")
    options = {}
    if key := stated.get("AccountKey") or os.environ.get("AZURE_STORAGE_KEY"):
        options["account_key"] = key
    elif token := stated.get("SharedAccessSignature") or os.environ.get("AZURE_STORAGE_SAS_TOKEN"):
        options["sas_token"] = "?" + token.removeprefix("?")
    if endpoint := urlsplit(stated.get("BlobEndpoint", "")).netloc:
        # A leading dot makes Arrow put the account before the host. Without one, it goes in the path.
        host = endpoint.removeprefix(account) if endpoint.startswith(f"{account}.") else endpoint
        scheme = urlsplit(stated["BlobEndpoint"]).scheme
        options |= {"blob_storage_authority": host, "dfs_storage_authority": host.replace(".blob.", ".dfs.")}
        options |= {"blob_storage_scheme": scheme, "dfs_storage_scheme": scheme}
    return pyarrow.fs.AzureFileSystem(account, **options)
