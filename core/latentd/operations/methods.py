"""The operations as methods, of whatever can answer a call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from latentd.calls import Call
from latentd.operations.describing import info
from latentd.operations.filling import fill
from latentd.operations.latent import decode, encode, interpolate, reconstruct
from latentd.operations.sampling import sample
from latentd.operations.scoring import score
from latentd.operations.tracking import AsyncTracker, Tracker
from latentd.results import Result

P = ParamSpec("P")
T = TypeVar("T")


def _as_method(method: Any, build: Callable[..., Any]) -> Any:
    """Make help() and editors show the arguments of `build`."""
    signature = inspect.signature(build)
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    functools.update_wrapper(method, build)
    method.__signature__ = inspect.Signature([this, *signature.parameters.values()])
    return method


def _blocking(build: Callable[P, Call[T]]) -> Callable[Concatenate[Blocking, P], T]:
    def method(self: Blocking, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        call = build(*args, **kwargs)
        return call.shown(self.answer(call))

    return _as_method(method, build)  # type: ignore[no-any-return]


def _awaited(build: Callable[P, Call[T]]) -> Callable[Concatenate[Awaited, P], Coroutine[Any, Any, T]]:
    async def method(self: Awaited, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        call = build(*args, **kwargs)
        return call.shown(await self.answer(call))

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
    fill = _blocking(fill)
    info = _blocking(info)

    def tracker(self, state: bytes | None = None) -> Tracker:
        """Keeps a series' state from call to call: `tracker.score(rows)`."""
        return Tracker(self.answer, state)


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
    fill = _awaited(fill)
    info = _awaited(info)

    def tracker(self, state: bytes | None = None) -> AsyncTracker:
        """Keeps a series' state from call to call: `tracker.score(rows)`."""
        return AsyncTracker(self.answer, state)
