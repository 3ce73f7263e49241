import pickle
from types import SimpleNamespace

import pytest
import torch

from learners.angiography.yolo.learner import YoloLearner, _fit_score_threshold
from learners.angiography.yolo.network import YoloNetwork, load_checkpoint
from learners.errors import UserError
from learners.protocol import Budget, Example, Run
from learners.regions import Suggestion
from learners.self_training import self_train
from learners.tasks import Task
from tests.support.factories import get_phantom, make_lesion


def test_self_train_from_an_architecture_writes_a_servable_model(tmp_path):
    examples = [Example(lambda: get_phantom(0).image, {Task.STENOSIS: get_phantom(0).stenoses})]
    examples.append(Example(lambda: get_phantom(1).image, {}, is_read=False))
    student = self_train(YoloLearner(), examples, Task.STENOSIS, None, Run(tmp_path, Budget(1, 2)))
    assert {file.suffix for file in student.iterdir()} == {
        ".onnx",
        ".safetensors",
        ".json",
        ".csv",
        "",
    }
    first, second = (
        YoloLearner()
        .load(student)
        .predict([get_phantom(2).image, get_phantom(3).image[:300]], Task.STENOSIS)
    )
    assert first.embedding.shape == second.embedding.shape == (256,)


def test_fit_score_threshold_matches_the_annotated_region_count():
    suggestion = Suggestion(tuple(make_lesion(score=score) for score in (0.05, 0.04, 0.03, 0.02)))
    model = SimpleNamespace(predict=lambda images, _: [suggestion] * len(images))
    examples = [
        Example(lambda: None, {Task.STENOSIS: (make_lesion(),) * count}) for count in (1, 3)
    ]
    assert _fit_score_threshold(model, examples, Task.STENOSIS) == 0.04


def test_load_checkpoint_returns_the_architecture_and_weights(tmp_path):
    source = YoloNetwork("yolov8s-seg", 80).model
    torch.save({"model": source}, tmp_path / "checkpoint.pt")
    architecture, network = load_checkpoint(tmp_path / "checkpoint.pt", class_count=1)
    assert architecture == "yolov8s-seg"
    assert torch.equal(network.model.model[0].conv.weight, source.model[0].conv.weight)


def test_load_checkpoint_never_executes_the_pickle(tmp_path):
    class Program:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"model": Program()}, tmp_path / "checkpoint.pt", pickle_module=pickle)
    with pytest.raises(UserError, match="safe to load"):
        load_checkpoint(tmp_path / "checkpoint.pt", class_count=1)
    assert not (tmp_path / "ran").exists()
