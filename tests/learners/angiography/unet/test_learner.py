import shutil

import cv2
import numpy as np
import pytest

from learners.angiography.unet.learner import UNetLearner
from learners.angiography.unet.network import UNet
from learners.inference.onnx_model import open_session
from learners.inference.runtime import OnnxRuntime, TorchRuntime, open_runtime
from learners.metrics.frame_scores import compute_region_dice
from learners.protocol import Budget, Example, Run
from learners.registry import STARTER
from learners.tasks import Task
from learners.transforms.intensity import preprocess_image
from learners.transforms.projective import warp_regions
from tests.support.factories import get_phantom

SIZE_HW = (512, 512)


@pytest.fixture(scope="module")
def starter():
    return UNetLearner().load(STARTER)


def test_torch_runtime_in_half_precision_matches_onnx_runtime(starter):
    batch = np.stack(
        [preprocess_image(get_phantom(seed).image, starter.settings.frame_px) for seed in (0, 1)]
    )
    half, full = (
        TorchRuntime(STARTER, UNet(), "cpu")(batch),
        OnnxRuntime(STARTER / "model.onnx")(batch),
    )
    assert [output.shape for output in half] == [output.shape for output in full]
    assert ((half[0] > 0) != (full[0] > 0)).sum() < 0.05 * (full[0] > 0).sum()


@pytest.mark.parametrize("task", [Task.STENOSIS, Task.VESSELS, Task.SEGMENTS])
def test_predict_returns_no_regions_without_an_artery(starter, task):
    rng = np.random.default_rng(0)
    noise = [rng.integers(0, 256, SIZE_HW), rng.normal(128, 10, (1024, 1024))]
    frames = [np.zeros(SIZE_HW), np.full((1, 1), 255), np.full((3, 900), 90), *noise]
    assert not any(
        suggestion.regions
        for suggestion in starter.predict([frame.astype(np.uint8) for frame in frames], task)
    )


def test_predict_is_invariant_to_frame_size_and_aspect_ratio(starter):
    image = get_phantom(2).image
    small, large = starter.predict([image, cv2.resize(image, None, fx=2, fy=2)[:900]], Task.VESSELS)
    expected = warp_regions(small.regions, np.diag([2.0, 2, 1]), (900, 1024))
    assert compute_region_dice(expected, large.regions, (900, 1024)) > 0.8


def test_untrained_model_predicts_no_regions(tmp_path):
    UNetLearner(frame_px=64).write_untrained(tmp_path, seed=0)
    [suggestion] = UNetLearner().load(tmp_path).predict([get_phantom(0).image], Task.STENOSIS)
    assert suggestion.regions == ()
    assert suggestion.embedding.size


def test_fit_on_few_annotations_retains_the_other_heads(starter, tmp_path):
    examples = [
        Example(
            lambda seed=seed: get_phantom(seed).image, {Task.STENOSIS: get_phantom(seed).stenoses}
        )
        for seed in range(3)
    ]
    UNetLearner().fit(examples, Task.STENOSIS, STARTER, Run(tmp_path, Budget(1, steps=12)))
    images = [get_phantom(seed).image for seed in range(3, 6)]
    before, after = (
        model.predict(images, Task.VESSELS) for model in (starter, UNetLearner().load(tmp_path))
    )
    assert before != after
    assert (
        min(
            compute_region_dice(a.regions, b.regions, SIZE_HW)
            for a, b in zip(before, after, strict=True)
        )
        > 0.85
    )


def test_exported_onnx_outputs_have_names(tmp_path):
    UNetLearner(frame_px=64).write_untrained(tmp_path, seed=0)
    outputs = open_session(tmp_path / "model.onnx").get_outputs()
    assert [output.name for output in outputs] == ["maps", "segments", "embedding"]
    assert [output.shape[1] for output in outputs] == [2, 25, 176]


def test_open_runtime_runs_a_model_without_safetensors_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr("learners.inference.runtime.get_device_name", lambda: "cuda")
    shutil.copy(STARTER / "model.onnx", tmp_path)
    assert isinstance(open_runtime(tmp_path, UNet), OnnxRuntime)
