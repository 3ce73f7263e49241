import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from benchmarks.lesion import draw_example
from learners.angiography.classifier.learner import ClassifierLearner, ClassifierSettings
from learners.angiography.classifier.training import BalancedFrameSampler
from learners.errors import UserError
from learners.protocol import Budget, Example, Run
from learners.regions import Region
from learners.shapes import Box
from learners.tasks import LESION, Task

FULL_FRAME_BOX = Box(0, 0, 512, 512)


def fit_model(learner, examples, directory, steps, start=None):
    learner.fit(examples, Task.LESION, start, Run(directory, Budget(10, steps)))
    return directory


@pytest.fixture(scope="module")
def examples():
    return [draw_example(seed) for seed in range(32)]


@pytest.fixture(scope="module")
def model_directory(examples, tmp_path_factory):
    return fit_model(ClassifierLearner(), examples, tmp_path_factory.mktemp("model"), steps=50)


def test_classifier_separates_unseen_frames(model_directory):
    unseen = [draw_example(seed) for seed in range(500, 532)]
    suggestions = (
        ClassifierLearner()
        .load(model_directory)
        .predict([example.load() for example in unseen], Task.LESION)
    )
    candidates = [(suggestion.regions + suggestion.doubtful)[0] for suggestion in suggestions]
    scores = np.array([region.score for region in candidates])
    true = np.array([bool(example.labels[Task.LESION]) for example in unseen])
    assert np.mean(scores[true, None] > scores[~true]) > 0.8
    assert [bool(suggestion.regions) for suggestion in suggestions] == list(scores >= 0.5)
    assert {(region.label, region.shape) for region in candidates} == {(LESION, FULL_FRAME_BOX)}
    assert (
        np.argmax([suggestion.uncertainty for suggestion in suggestions])
        == np.abs(scores - 0.5).argmin()
    )
    assert np.ptp([suggestion.embedding for suggestion in suggestions], axis=0).any()


def test_fit_fine_tunes_the_starting_model(examples, model_directory, tmp_path):
    fit_model(ClassifierLearner(frame_px=256), examples, tmp_path, steps=1, start=model_directory)
    assert ClassifierSettings.read(tmp_path) == ClassifierSettings.read(model_directory)
    before, after = (
        load_file(directory / "weights.safetensors") for directory in (model_directory, tmp_path)
    )
    assert np.abs(before["heads.0.weight"]).max() > 1e-3
    assert np.allclose(before["heads.0.weight"], after["heads.0.weight"], atol=2e-4)


def test_fit_with_another_backbone_trains_from_scratch_and_serves_without_torch(
    examples, model_directory, tmp_path
):
    fit_model(
        ClassifierLearner("mobilenetv2_050", frame_px=64),
        examples,
        tmp_path,
        steps=1,
        start=model_directory,
    )
    script = (
        "import sys, pathlib, numpy;"
        "from learners.angiography.classifier.learner import ClassifierLearner;"
        "model = ClassifierLearner().load(pathlib.Path(sys.argv[1]));"
        "candidates = model.predict([numpy.zeros((30, 50), 'uint8')], 'lesion');"
        "print(model.settings.backbone, len(candidates), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.split() == ["mobilenetv2_050", "1", "False"]


def test_balanced_frame_sampler_balances_classes_and_keeps_soft_targets():
    blank = Example(lambda: np.zeros((8, 8), np.uint8), {})
    pseudo_labelled = [
        replace(blank, labels={Task.LESION: (Region(LESION, FULL_FRAME_BOX, 0.75),)})
    ] * 9
    sampler = BalancedFrameSampler(
        [blank, replace(blank, labels={Task.LESION: ()}), *pseudo_labelled], 8
    )
    rng = np.random.default_rng(0)
    targets = np.array([sampler(rng)[1] for _ in range(400)])
    assert set(targets) == {0, 0.75}
    assert np.mean(targets > 0) == pytest.approx(0.5, abs=0.08)


def test_fit_rejects_a_single_class_or_an_unsupported_backbone(examples, tmp_path):
    with pytest.raises(UserError, match="has 3 with and 0 without"):
        fit_model(ClassifierLearner(), examples[1:4], tmp_path, steps=1)
    with pytest.raises(UserError, match="backbone 'resnet81'"):
        fit_model(ClassifierLearner("resnet81"), examples, tmp_path, steps=1)
    with pytest.raises(UserError, match="only one size"):
        fit_model(ClassifierLearner("test_vit"), examples, tmp_path, steps=1)
