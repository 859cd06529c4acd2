"""PyTorch on the stand-in for CUDA, with real values.

Each operator runs on "CUDA", where PyTorch checks its devices and launches kernels that do nothing. As the stand-in's
memory is the host's, the CPU then computes the result into the same place."""

from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

import latentd
from gpu_check import train_kind
from latentd_training import devices
from latentd_training.checkpoints import Checkpoints
from latentd_training.loop import Trainer
from stand_in import counter, trusted


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not (isinstance(value, torch.Tensor) and value.is_cuda):
        return value
    memory = value.untyped_storage()
    same = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), torch.device("cpu"), memory.nbytes())
    return torch.empty(0, dtype=value.dtype).set_(same, value.storage_offset(), value.shape, value.stride())


def _is_cuda(value):
    device = value.device if isinstance(value, torch.Tensor) else value
    return isinstance(device, torch.device) and device.type == "cuda"


class _RealValues(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        given = tree_leaves((arguments, options))
        if operator.is_view or torch.Tag.inplace_view in operator.tags or not any(map(_is_cuda, given)):
            return operator(*arguments, **options)
        results = operator(*arguments, **options)
        computed = operator(*tree_map(_on_host, arguments), **tree_map(_on_host, options))

        def real(result, value):
            if any(result is each for each in given):  # changed in place
                return result
            if not _is_cuda(result):
                return value
            if value is not None:
                _on_host(result if result.shape == value.shape else result.resize_(value.shape)).copy_(value)
            return result

        return tree_map(real, results, computed)


def _untouched(tracer):
    """Tracing can't run under a dispatch mode, and needs no values from the device."""

    def trace(*arguments, **options):
        with _disable_current_modes():
            return tracer(*arguments, **options)

    return trace


@contextmanager
def real_values():
    """Without cuDNN and the fused attention kernels, which have no twins on the CPU."""
    flags = torch.backends.cudnn.flags
    with (
        mock.patch("torch.backends.cudnn.flags", lambda **_: flags(enabled=False)),
        mock.patch("torch.onnx.export", _untouched(torch.onnx.export)),
        mock.patch("torch.jit.trace", _untouched(partial(torch.jit.trace, check_trace=False))),
        sdpa_kernel(SDPBackend.MATH),
        _RealValues(),
    ):
        yield


def trained_on_cuda(kind, out, options):
    """The model's facts of training, and the number of kernels launched."""
    before = counter("launches")
    with trusted(), real_values():
        model = train_kind(kind, out, **{"device": "cuda", "epochs": 2, **options})
    return model.manifest.training, counter("launches") - before


def resumed_on_cuda(kind, out):
    """The steps that a run takes after it was interrupted at its first checkpoint, and the steps of the whole run."""
    save = Checkpoints.save_if_due

    def interrupt(checkpoints, state):
        checkpoints._due = 0
        save(checkpoints, state)
        raise KeyboardInterrupt

    with mock.patch.object(Checkpoints, "save_if_due", interrupt), suppress(KeyboardInterrupt):
        trained_on_cuda(kind, out, {})
    with mock.patch.object(Trainer, "_next_rows", autospec=True, side_effect=Trainer._next_rows) as batches:
        facts, _ = trained_on_cuda(kind, out, {"resume": True, "tensorboard": out.with_name("events")})
    return batches.call_count, facts["steps"]


def trained_in_little_memory(kind, device):
    """The device has room for the first test of it, and none for the run."""
    real = Trainer.fit

    def fit(trainer, *arguments):
        if trainer.training.stored.is_cuda:
            torch.empty(2**40, device="cuda")
        real(trainer, *arguments)

    with mock.patch.object(Trainer, "fit", fit):
        return trained_on_cuda(kind, None, {"device": device})[0]


def chosen_device(asked):
    """With the stand-in's own values. The device or the error, and what was logged."""
    with mock.patch.object(devices.log, "warning") as warning:
        try:
            outcome = devices.choose_device(asked)
        except latentd.Unsupported as error:
            outcome = str(error)
    return outcome, [call.args[0] % call.args[1:] for call in warning.call_args_list]
