"""Whether this process can use CUDA and, where it can't, why."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import re
import threading
from functools import cache

from latentd.errors import Unsupported
from latentd.forks import at_fork
from latentd_runtime.sessions import first_line, ort

PROVIDER = "CUDAExecutionProvider"
_FIRST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR

_STARTING = threading.Lock()  # models may load at the same time
at_fork(before=_STARTING.acquire, after_in_parent=_STARTING.release, after_in_child=_STARTING.release)


class CudaUnfit(Unsupported):
    """CUDA can't run the model here, though the CPU can."""

    def __init__(self, cause: str, remedy: str = "use --device cpu") -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"CUDA can't be used: {self.cause}; {self.remedy}"


class NoCuda(CudaUnfit):
    """Nothing suggests that a GPU was meant to be used."""


class OutOfMemory(CudaUnfit):
    pass


class WrongResults(CudaUnfit):
    def __init__(self, where: str) -> None:
        super().__init__(f"the GPU's results differ from the CPU's, in {where}", "check the card and its driver")
        self.args = (where,)  # for pickle


def require_cuda() -> None:
    with _STARTING:
        process = _started_by()
    if process != os.getpid():
        raise CudaUnfit("this process was forked after CUDA had started", "start processes with 'spawn'")


@cache
def _started_by() -> int:
    if PROVIDER not in ort.get_available_providers():
        raise NoCuda("this ONNX Runtime has no CUDA", 'uninstall onnxruntime, then pip install ".[gpu]"')
    check_driver("ONNX Runtime", ort.cuda_version)
    # It prints what it can't load, and stdout may be carrying results.
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
    if missing := re.search(r"Failed to load (\S+):", printed.getvalue()):
        raise CudaUnfit(f"{missing[1]} can't be loaded", 'pip install ".[gpu]" brings it')
    # One arena for all sessions, which grows by what is asked for and not by doubling.
    memory = ort.OrtMemoryInfo("Cuda", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    try:
        ort.create_and_register_allocator_v2(PROVIDER, memory, {}, ort.OrtArenaCfg({"arena_extend_strategy": 1}))
    except Exception as error:  # its exceptions share no base
        raise diagnosis(error, "ONNX Runtime") from None
    return os.getpid()


def check_driver(library: str, built_for: str) -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoCuda("no NVIDIA driver is installed", "in a container, pass --gpus all") from None
    version, count = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor, needed = version.value // 1000, version.value % 1000 // 10, int(built_for.partition(".")[0])
    if major < needed:
        raise CudaUnfit(
            f"the NVIDIA driver is too old, as it supports CUDA {major}.{minor} and {library} needs {needed}",
            f"install driver {_FIRST_DRIVERS[needed]} or later" if needed in _FIRST_DRIVERS else "upgrade it",
        )
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE):
        raise CudaUnfit(f"the NVIDIA driver fails to start, with CUDA error {status}", "see what nvidia-smi says")
    if not count.value:
        raise NoCuda("the NVIDIA driver shows no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES")


def diagnosis(error: Exception, library: str, graph: str = "") -> CudaUnfit:
    """The libraries give only text, in which the cause lies between C++ signatures and source paths."""
    text = first_line(error)
    if re.search("Failed to allocate memory|out of memory|ALLOC_FAILED", text):
        return OutOfMemory("the GPU is out of memory", "free some, or use --device cpu")
    if re.search("no kernel image|ARCH_MISMATCH", text):
        return CudaUnfit(
            f"this {library} has no kernel image for the GPU, whose compute capability is {_capability()}",
            "docs/gpu.md lists the cards that it was built for",
        )
    if "assigned to the default CPU EP" in text:
        return CudaUnfit(f"{graph} has an operator that ONNX Runtime runs only on the CPU")
    failure = re.search(r"\bCU[A-Z]+ (failure|error) .*?(?= ; |$)", text)
    return CudaUnfit(f"{graph or library} fails with {failure[0] if failure else text[-300:]}")


def _capability() -> str:
    driver, parts = ctypes.CDLL("libcuda.so.1"), (ctypes.c_int(), ctypes.c_int())
    for part, attribute in zip(parts, _CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(part), attribute, 0)
    return f"{parts[0].value}.{parts[1].value}" if parts[0].value else "unknown"
