"""Everything that decides what a training run learns. A model remembers it, for `--from`."""

from __future__ import annotations

import difflib
import math
import os
import re
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from latentd.calls import check_rate
from latentd.errors import InvalidInput
from latentd.values import match_name, text_of
from latentd_files.locations import locate
from latentd_runtime.folder import read_folder
from latentd_runtime.manifest import Manifest

Count = Annotated[int, Meta(ge=1)]
Width = Annotated[int, Meta(ge=1, le=16_384)]
Side = Annotated[int, Meta(ge=4, le=4096)]


class Settings(msgspec.Struct, kw_only=True):
    """None, and "auto", leave the choice to the recipe for the kind of data."""

    label_column: str | None = None
    normal: list[str] = []
    ignore: list[str] = []
    categorical: list[str] = []
    numeric: list[str] = []
    missing: list[str] = []
    range: list[str] = []
    weight_column: str | None = None
    time: str = "auto"  # or "none", or its columns
    group: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    header_row: Annotated[int, Meta(ge=0)] | None = None
    sheet: str | None = None
    format: Literal["csv", "jsonl"] | None = None
    on_bad_row: Literal["fail", "skip", "mark"] = "fail"  # there is no result to mark, so that skips too
    arch: Literal["auto", "mlp", "conv", "features"] = "auto"
    backbone: str | None = None
    image_size: tuple[Side, Side] | None = None
    hidden: Annotated[list[Width], Meta(min_length=1, max_length=16)] | None = None
    latent: Annotated[int, Meta(ge=1, le=1024)] | None = None
    beta: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    plain: bool = False
    conditional: bool = False
    likelihood: Literal["auto", "gaussian", "bernoulli"] = "auto"
    epochs: Count | None = None
    batch_size: Count | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=1e30)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    score: Literal["auto", "reconstruction", "elbo"] = "auto"
    false_alarm_rate: float = 0.01

    @property
    def skips_bad_rows(self) -> bool:
        return self.on_bad_row != "fail"


_OF_ONE_RUN = ("encoding", "header_row", "sheet", "format", "on_bad_row")  # which `--from` does not take over
_COLUMN_LISTS = ("ignore", "categorical", "numeric")
_TEXT_LISTS = ("normal", "missing", "range", *_COLUMN_LISTS)


def resolve_settings(
    options: Mapping[str, Any], config: str | os.PathLike[str] | None, from_model: str | os.PathLike[str] | None
) -> tuple[Settings, Manifest | None]:
    """Options win over the config file, and that over the earlier model. Also returns that model's manifest."""
    earlier = None if from_model is None else read_folder(from_model).manifest
    merged: dict[str, Any] = {}
    inherited = {
        name: value for name, value in (earlier.settings if earlier else {}).items() if name not in _OF_ONE_RUN
    }
    for layer in (inherited, _read_config(config) if config else {}, options):
        given = {_known(name): _checked(_known(name), value) for name, value in layer.items() if value is not None}
        # A column that this layer names loses the role that the ones before gave it.
        named = [column for role in _COLUMN_LISTS for column in given.get(role, ())]
        for role in _COLUMN_LISTS:
            merged[role] = [column for column in merged.get(role, ()) if not match_name(column, named)]
        if "range" in given:  # and it loses the range that they gave it
            ranged = [parse_range(text)[0] for text in given["range"]]
            kept = [text for text in merged.get("range", ()) if not match_name(parse_range(text)[0], ranged)]
            given["range"] = [*kept, *given["range"]]
        merged.update(given)
    settings = Settings(**merged)
    check_rate(settings.false_alarm_rate)
    for name in settings.categorical:
        if match_name(name, settings.numeric):
            raise InvalidInput("it can't be both --categorical and --numeric", column=name)
    if settings.plain and settings.score == "elbo":
        raise InvalidInput("a plain autoencoder has no ELBO to score with")
    if settings.backbone and settings.arch not in ("auto", "features"):
        raise InvalidInput("--backbone goes with --arch features")
    return settings, earlier


def parse_range(text: str) -> tuple[str, tuple[float | None, float | None]]:
    name, _, ends = text.rpartition("=")
    try:
        least, most = (float(end) if end.strip() else None for end in ends.split(":"))
    except ValueError:
        name = ""
    if not name or not (-math.inf if least is None else least) <= (math.inf if most is None else most):
        raise InvalidInput(f"--range takes COLUMN=LOW:HIGH, such as age=0:120 or speed=0:, and got {text!r}")
    return name, (None if least == -math.inf else least, None if most == math.inf else most)


def _read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(locate(path).read_bytes().decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"it is not valid TOML in UTF-8: {error}", source=os.fspath(path)) from None


def _known(typed: str) -> str:
    name = typed.replace("-", "_")
    if name not in Settings.__struct_fields__:
        close = difflib.get_close_matches(name.lower(), Settings.__struct_fields__, 1)
        raise InvalidInput(f"there is no setting {typed!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    return name


def _typed_ends(ends: Any) -> str:
    return ":".join("" if end is None else str(end) for end in ends) if isinstance(ends, list | tuple) else str(ends)


def _checked(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if name == "range" and isinstance(value, Mapping):
        value = [f"{column}={_typed_ends(ends)}" for column, ends in value.items()]
    if name in _TEXT_LISTS:
        value = [text_of(item) for item in (value if isinstance(value, list | tuple | set | range) else [value])]
    elif name in ("hidden", "image_size") and isinstance(value, str | int):
        value = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*", str(value).strip())
        value = value * 2 if name == "image_size" and len(value) == 1 else value
    elif name in ("label_column", "weight_column", "time", "group", "backbone", "sheet"):
        value = text_of(value)
    kind = next(field.type for field in msgspec.structs.fields(Settings) if field.name == name)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"--{name.replace('_', '-')} can't be {value!r}: {error}") from None
