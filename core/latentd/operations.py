"""Each method, defined once for the model in process, both clients and the server's transports.

A function here checks its arguments and builds a `Call`. `Blocking` and `Awaited` make methods of them.
"""

from __future__ import annotations

import functools
import inspect
import secrets
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from latentd.calls import DEFAULTS, NO_ROWS, Call, Options, check_rate
from latentd.errors import InvalidInput
from latentd.packing import pack
from latentd.results import Codes, Decoded, ModelInfo, Result, Samples, Scores, UserRows
from latentd.values import text_of

P = ParamSpec("P")
T = TypeVar("T")

_LARGEST_INDEX = 2**63 - 1


def score(
    rows: Any,
    *,
    explain: int = 0,
    heatmap: bool = False,
    on_bad_row: str = "fail",
    false_alarm_rate: float | None = None,
) -> Call[Scores]:
    """How unusual each row is.

    `explain=K` adds the K columns most to blame, and `heatmap=True` a map for each image. With
    `on_bad_row="mark"`, a row that can't be read gets an `error` and the others are still scored.
    """
    packed, options = pack(rows), DEFAULTS
    if explain or heatmap or on_bad_row != "fail" or false_alarm_rate is not None:
        options = Options(
            explain=_whole("explain", explain, 0, 2**31),
            heatmap=bool(heatmap),
            mark_bad_rows=_choice("on_bad_row", on_bad_row, "fail", "mark") == "mark",
            false_alarm_rate=None if false_alarm_rate is None else check_rate(false_alarm_rate),
        )
    return Call("score", packed, len(packed), options)


def encode(rows: Any, *, label: Any = None) -> Call[Codes]:
    """Each row's code. A conditional model takes one `label`, or one for each row."""
    return _row_wise("encode", rows, label)


def decode(latent: Any, *, label: Any = None) -> Call[UserRows]:
    """The row that each code stands for, without observation noise."""
    return _row_wise("decode", latent, label)


def reconstruct(rows: Any, *, label: Any = None) -> Call[UserRows]:
    """Each row, encoded and decoded again."""
    return _row_wise("reconstruct", rows, label)


def interpolate(rows: Any, steps: int = 10, *, label: Any = None) -> Call[UserRows]:
    """`steps` rows, evenly spaced along the latent path through two or more rows, ends included."""
    packed, steps = pack(rows), _whole("steps", steps, 2, 2**31)
    if len(packed) < 2:
        raise InvalidInput(f"a path needs two rows or more, got {len(packed)}")
    return Call("interpolate", packed, steps, Options(steps=steps), _labels(label, len(packed)))


def sample(
    count: int = 1,
    *,
    seed: int | None = None,
    offset: int = 0,
    label: Any = None,
    like: Any = None,
    prior: str = "fitted",
) -> Call[Samples]:
    """New rows. Sample `offset + i` depends only on the model, the options and the seed.

    With `like`, sample n is a variation of its row `n % len(like)`.
    """
    count = _whole("count", count, 0, 2**31)
    options = Options(
        # 53 bits survive any JSON parser.
        seed=secrets.randbits(53) if seed is None else _whole("seed", seed, 0, 2**64 - 1),
        prior=_choice("prior", prior, "fitted", "normal"),
    )
    rows = NO_ROWS if like is None else pack(like)
    if like is not None and not len(rows):
        raise InvalidInput("like must hold at least one row")
    offset = _whole("offset", offset, 0, _LARGEST_INDEX - count)
    return Call("sample", rows, count, options, _labels(label, count), offset)


def info() -> Call[ModelInfo]:
    """The model's name, version, input and operations."""
    return Call("get_model", NO_ROWS, 0)


def _row_wise(method: str, rows: Any, label: Any) -> Call[Any]:
    packed = pack(rows)
    return Call(method, packed, len(packed), DEFAULTS, _labels(label, len(packed)))


def _labels(label: Any, count: int) -> tuple[str, ...]:
    if label is None:
        return ()
    if isinstance(label, str | bytes) or not isinstance(label, Iterable) or getattr(label, "ndim", 1) == 0:
        return (text_of(label),)
    labels = tuple(map(text_of, label))
    if len(labels) not in (1, count):
        raise InvalidInput(f"expected one label, or one for each of the {count} rows, got {len(labels)}")
    return labels


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InvalidInput(f"{name} must be a whole number from {least} to {most}, not {value!r:.40}")
    return int(value)


def _choice(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise InvalidInput(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r:.40}")
    return value


def _as_method(method: Any, build: Callable[..., Any]) -> Any:
    """Make help() and editors show the arguments of `build`."""
    signature = inspect.signature(build)
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    functools.update_wrapper(method, build)
    method.__signature__ = inspect.Signature([this, *signature.parameters.values()])
    return method


def _blocking(build: Callable[P, Call[T]]) -> Callable[Concatenate[Blocking, P], T]:
    def method(self: Blocking, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        result = self.answer(build(*args, **kwargs))
        return result.rows if type(result) is Decoded else result

    return _as_method(method, build)  # type: ignore[no-any-return]


def _awaited(build: Callable[P, Call[T]]) -> Callable[Concatenate[Awaited, P], Coroutine[Any, Any, T]]:
    async def method(self: Awaited, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        result = await self.answer(build(*args, **kwargs))
        return result.rows if type(result) is Decoded else result

    return _as_method(method, build)  # type: ignore[no-any-return]


class Blocking:
    """The methods of a model, for whatever can answer a call."""

    def answer(self, call: Call[Any]) -> Result:
        raise NotImplementedError

    score = _blocking(score)
    encode = _blocking(encode)
    decode = _blocking(decode)
    reconstruct = _blocking(reconstruct)
    interpolate = _blocking(interpolate)
    sample = _blocking(sample)
    info = _blocking(info)


class Awaited:
    """The same methods, as coroutines."""

    async def answer(self, call: Call[Any]) -> Result:
        raise NotImplementedError

    score = _awaited(score)
    encode = _awaited(encode)
    decode = _awaited(decode)
    reconstruct = _awaited(reconstruct)
    interpolate = _awaited(interpolate)
    sample = _awaited(sample)
    info = _awaited(info)
