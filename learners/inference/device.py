"""Selecting the device, CPU or CUDA, that runs the networks."""

import os
import re
import shutil
from functools import cache
from typing import Literal, get_args

from learners.errors import UserError

DeviceSetting = Literal["auto", "cpu", "cuda"]
DEVICE_VARIABLE = "ANNOTATOR_DEVICE"

# A container or a batch system may grant fewer cores than the machine has.
CPU_COUNT = os.process_cpu_count() or 1


def set_device(setting: DeviceSetting) -> None:
    """Apply `setting` to this process and to the subprocesses that it starts."""
    os.environ[DEVICE_VARIABLE] = setting


def get_device_name() -> str:
    """Return `cuda` or `cpu`, as `ANNOTATOR_DEVICE` selects; `auto` is the default."""
    setting = os.environ.get(DEVICE_VARIABLE) or "auto"
    if setting not in get_args(DeviceSetting):
        raise UserError(f"{DEVICE_VARIABLE}={setting} is not one of auto, cpu, cuda")
    # Importing torch takes seconds, so `auto` probes only where a driver is installed.
    if setting == "cpu" or (setting == "auto" and shutil.which("nvidia-smi") is None):
        return "cpu"
    error = probe_cuda()
    if setting == "auto":
        return "cuda" if error is None else "cpu"
    if error is None or is_out_of_memory(error):
        return "cuda"
    cause = str(error).strip().splitlines()[0]
    raise UserError(f'device = "cuda", but no CUDA kernel runs ({cause}); use "auto" or "cpu"')


@cache
def probe_cuda() -> RuntimeError | None:
    """Run a small kernel and return its error, if any.

    `torch.cuda.is_available()` is also true of a card that torch was built with no kernels for.
    """
    import torch

    if not torch.cuda.is_available():
        return RuntimeError("torch finds no CUDA device")
    try:
        torch.ones(8, device="cuda").square().sum().item()
    except RuntimeError as error:
        return error
    return None


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` is a failed GPU allocation, in torch, the driver, cuBLAS or cuDNN."""
    pattern = r"CUDA.*out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED"
    return isinstance(error, RuntimeError) and re.search(pattern, str(error)) is not None
