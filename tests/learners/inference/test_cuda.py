"""Tests on a real GPU. They import `learners` alone, so that they run without the application."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

from learners.angiography.phantom.angiogram import draw_phantom
from learners.angiography.unet.learner import UNetLearner
from learners.inference.device import get_device_name, is_out_of_memory, set_device
from learners.inference.gpu import DeviceNetwork
from learners.metrics.frame_scores import compute_region_dice
from learners.protocol import Budget, Example, Run
from learners.registry import STARTER
from learners.tasks import Task
from learners.training.loop import TrainingConfig, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def _select_cuda(monkeypatch):
    monkeypatch.setenv("ANNOTATOR_DEVICE", "cuda")


@pytest.fixture(scope="module")
def images():
    return [draw_phantom(seed).image for seed in range(8)]


@contextmanager
def limit_gpu_memory(spare_mib):
    """Let torch's allocator reserve only `spare_mib` more than it holds now."""
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + spare_mib * 2**20
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def count_out_of_memory_errors():
    return torch.cuda.memory_stats().get("num_ooms", 0)


def assert_same_vessels(expected, actual):
    assert any(suggestion.regions for suggestion in expected)
    for first, second in zip(expected, actual, strict=True):
        assert compute_region_dice(first.regions, second.regions, (512, 512)) > 0.97


def test_get_device_name_selects_cuda_for_auto():
    set_device("auto")
    assert get_device_name() == "cuda"


def test_cpu_setting_creates_no_cuda_context_in_a_subprocess():
    set_device("cpu")
    program = """
import numpy, torch
from learners.inference.gpu import DeviceNetwork
from learners.inference.device import get_device_name
DeviceNetwork(torch.nn.ReLU(), get_device_name()).run_batch(torch.nn.ReLU.forward, numpy.ones(3))
assert not torch.cuda.is_initialized()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_run_batch_halves_a_batch_that_does_not_fit():
    def forward(network, batch):
        activations = network(batch)[:, None].repeat(1, 2**24)  # 64 MiB a sample.
        return batch.device.type, activations[:, 0].tolist()

    with limit_gpu_memory(200):
        parts = DeviceNetwork(nn.ReLU(), "cuda").run_batch(forward, np.arange(8, dtype="f"))
    assert parts == [("cuda", [index, index + 1]) for index in range(0, 8, 2)]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_predict_survives_a_full_gpu_and_returns_to_it(images, is_loaded):
    expected = UNetLearner().load(STARTER).predict(images, Task.VESSELS)
    predictor = UNetLearner().load(STARTER)
    if is_loaded:
        predictor.predict(images[:1], Task.VESSELS)
    initial_count = count_out_of_memory_errors()
    with limit_gpu_memory(0):
        assert_same_vessels(expected, predictor.predict(images, Task.VESSELS))
    assert count_out_of_memory_errors() > initial_count
    allocation_count = torch.cuda.memory_stats()["allocation.all.allocated"]
    assert_same_vessels(expected, predictor.predict(images, Task.VESSELS))
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocation_count


def test_predict_on_cuda_matches_onnx_runtime(images):
    pytest.importorskip("onnxruntime")
    actual = UNetLearner().load(STARTER).predict(images, Task.VESSELS)
    set_device("cpu")
    assert_same_vessels(UNetLearner().load(STARTER).predict(images, Task.VESSELS), actual)


def test_train_raises_an_error_that_a_round_recognises_as_out_of_memory(tmp_path):
    def compute_loss(network, batch):
        return network(batch[0]).repeat(1, 2**26).square().mean()

    run = Run(tmp_path, Budget(1, steps=2))
    with limit_gpu_memory(200), pytest.raises(RuntimeError) as raised:
        train(
            nn.Linear(1, 1), lambda rng: [np.ones(1, "f")], compute_loss, TrainingConfig(1e-3), run
        )
    assert is_out_of_memory(raised.value)


def test_fit_on_cuda_writes_a_model_that_predicts(images, tmp_path):
    pytest.importorskip("onnx")
    phantoms = [draw_phantom(seed) for seed in range(8, 12)]
    examples = [
        Example(phantom.image.copy, {Task.STENOSIS: phantom.stenoses}) for phantom in phantoms
    ]
    UNetLearner().fit(examples, Task.STENOSIS, STARTER, Run(tmp_path, Budget(1, steps=12)))
    before, after = (
        UNetLearner().load(model).predict(images, Task.VESSELS) for model in (STARTER, tmp_path)
    )
    assert before != after
    assert all(
        compute_region_dice(first.regions, second.regions, (512, 512)) > 0.8
        for first, second in zip(before, after, strict=True)
    )
