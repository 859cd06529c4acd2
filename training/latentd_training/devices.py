"""Where training runs. A GPU is used only if it proves able to compute."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable
from typing import TypeVar

import torch

from latentd.errors import InvalidInput, Unavailable
from latentd_runtime.cuda.driver import CudaUnfit, NoCuda, OutOfMemory, WrongResults, check_driver, diagnosis

log = logging.getLogger("latentd")

T = TypeVar("T")


def choose_device(asked: str) -> str:
    if asked not in ("auto", "cpu", "cuda"):
        raise InvalidInput(f"device must be 'auto', 'cpu' or 'cuda', not {asked!r}")
    if asked == "cpu":
        return "cpu"
    try:
        _require_cuda()
        _try_cuda()
    except CudaUnfit as error:
        _leave_cuda(asked, error)
        return "cpu"
    return "cuda"


def fit_on(device: str, asked: str, fit: Callable[[str], T]) -> T:
    """With `auto`, a run that outgrows the GPU starts again on the CPU, as if it had begun there."""
    if device == "cpu":
        return fit(device)
    random, threads = torch.get_rng_state(), torch.get_num_threads()
    try:
        return fit(device)
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError) and "_STATUS_" not in str(error):
            raise  # neither CUDA's error, nor one of its libraries'
        unfit = diagnosis(error, "PyTorch")
    if not isinstance(unfit, OutOfMemory):
        raise Unavailable(f"the GPU has failed: {unfit.cause}")
    _leave_cuda(asked, unfit)
    torch.cuda.empty_cache()
    torch.set_rng_state(random)
    torch.set_num_threads(threads)
    return fit("cpu")


def _leave_cuda(asked: str, error: CudaUnfit) -> None:
    if asked == "cuda":
        raise error
    if not isinstance(error, NoCuda):
        log.warning("training runs on the CPU. %s", error)


def _require_cuda() -> None:
    with warnings.catch_warnings(action="ignore"):  # the cause is given below, in one line
        if torch.cuda.is_available():
            return
    if not torch.version.cuda:
        raise NoCuda("this PyTorch has no CUDA", "install a build that has")
    check_driver("PyTorch", torch.version.cuda)
    raise CudaUnfit("PyTorch finds no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES")


def _try_cuda() -> None:
    matrix = torch.randn(32, 32, generator=torch.Generator().manual_seed(0))
    try:
        got = (matrix.cuda() @ matrix.cuda()).square().cpu()
    except RuntimeError as error:
        raise diagnosis(error, "PyTorch") from None
    # Loose enough for TF32, which the caller may have turned on.
    if not torch.allclose(got, (matrix @ matrix).square(), rtol=0.02, atol=0.1):
        raise WrongResults("a matrix product")
