import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from learners.errors import UserError
from learners.inference.device import get_device_name, is_out_of_memory, probe_cuda, set_device
from learners.inference.gpu import DeviceNetwork

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSee the docs."
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 20.00 MiB."


@pytest.fixture
def mock_cuda_device(monkeypatch):
    """Make torch report a CUDA device whose kernels raise `error_message`, or run."""

    def install(error_message):
        def create_ones(size, device):
            if error_message:
                raise RuntimeError(error_message)
            return torch.zeros(size) + 1

        monkeypatch.setattr(shutil, "which", lambda name: name)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch, "ones", create_ones)

    probe_cuda.cache_clear()
    yield install
    probe_cuda.cache_clear()


@pytest.mark.parametrize(
    ("setting", "error_message", "expected"),
    [
        ("auto", None, "cuda"),
        ("auto", NO_KERNEL, "cpu"),
        ("cpu", None, "cpu"),
        ("cuda", None, "cuda"),
        ("cuda", OUT_OF_MEMORY, "cuda"),
    ],
)
def test_get_device_name_follows_the_setting_and_the_probe(
    mock_cuda_device, setting, error_message, expected
):
    mock_cuda_device(error_message)
    set_device(setting)
    assert get_device_name() == expected


@pytest.mark.parametrize(("setting", "message"), [("cuda", "no kernel image"), ("gpu", "=gpu")])
def test_get_device_name_rejects_an_unusable_setting_in_one_line(
    mock_cuda_device, setting, message
):
    mock_cuda_device(NO_KERNEL)
    set_device(setting)
    with pytest.raises(UserError, match=message) as raised:
        get_device_name()
    assert "\n" not in str(raised.value)


def test_set_device_reaches_a_subprocess():
    set_device("gpu")
    command = [
        sys.executable,
        "-c",
        "from learners.inference.device import get_device_name; get_device_name()",
    ]
    assert "ANNOTATOR_DEVICE=gpu" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (OUT_OF_MEMORY, True),
        ("CUDA error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        (NO_KERNEL, False),
    ],
)
def test_is_out_of_memory_recognises_each_library(message, expected):
    assert is_out_of_memory(RuntimeError(message)) is expected


@pytest.mark.parametrize(
    ("capacity", "expected_sizes"), [(8, [7]), (4, [4, 3]), (2, [2, 2, 2, 1]), (0, [1] * 7)]
)
def test_run_batch_shrinks_the_batch_until_it_fits(capacity, expected_sizes):
    device_network = DeviceNetwork(nn.Identity(), "cpu")

    def forward(network, first, second):
        if network is not device_network.cpu_network and len(first) > capacity:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        return network(first + second).numpy()

    values = np.arange(7, dtype=np.float32)
    parts = device_network.run_batch(forward, values, 10 * values)
    assert list(map(len, parts)) == expected_sizes
    assert np.concatenate(parts).tolist() == (11 * values).tolist()


def test_run_batch_propagates_other_errors():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        DeviceNetwork(nn.Linear(3, 1), "cpu").run_batch(nn.Linear.forward, np.zeros((2, 2), "f"))
