import json

import pytest

import annotator
from annotator.formats import registry
from annotator.imaging.records import LabelledFrame, Split
from learners.regions import Region
from tests.support.factories import get_phantom


@pytest.fixture
def dataset_directory(tmp_path):
    frames = []
    for seed, split in enumerate([Split.TRAIN, Split.TRAIN, Split.VALIDATION]):
        phantom = get_phantom(seed)
        regions = tuple(Region(region.label, region.shape) for region in phantom.stenoses)
        labels = {annotator.Task.STENOSIS: regions}
        frames.append(LabelledFrame(f"{seed}.png", (512, 512), phantom.image.copy, labels, split))
    registry.export(frames, annotator.Task.STENOSIS, "coco", tmp_path / "dataset")
    return tmp_path / "dataset"


@pytest.fixture
def study(tmp_path, dataset_directory):
    workspace = annotator.Workspace(str(tmp_path / "study"))
    workspace.add(str(dataset_directory))
    return workspace


def test_workspace_is_created_only_by_a_real_add(tmp_path, dataset_directory):
    workspace = annotator.Workspace(tmp_path / "study")
    assert workspace.add(dataset_directory, dry_run=True).counts.new_frames == 3
    for call in (workspace.annotations, workspace.train, workspace.load_model):
        with pytest.raises(annotator.UserError, match="there is no workspace at"):
            call()
    with pytest.raises(annotator.UserError, match="missing"):
        workspace.add(tmp_path / "missing")
    assert not workspace.directory.exists()


def test_workspace_keeps_its_directory_after_chdir(tmp_path, dataset_directory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace = annotator.Workspace("study")
    monkeypatch.chdir(dataset_directory)
    workspace.add(".")
    assert annotator.Workspace(tmp_path / "study").get_status().frames == 3


def test_annotations_returns_what_export_writes(study, tmp_path):
    annotations = study.annotations()
    assert study.export(tmp_path / "export").count == len(annotations) == 3
    table = annotations.to_dataframe()
    for split in ("train", "val"):
        coco = json.loads((tmp_path / f"export/{split}/annotations/{split}.json").read_text())
        assert len(coco["annotations"]) == (table["split"] == split).sum() > 0
    assert set(table["author"]) == {"person"}
    assert table["measured_percent"].notna().any()
    assert annotations[0].load_image().shape == (512, 512)
    assert len(study.annotations("vessels")) == 0


def test_evaluate_leaves_out_the_frames_that_train_used(study, dataset_directory, stub_learner):
    result = study.train(learner="stub_learner", steps=1)
    assert (result.model_name, result.is_promoted) == ("stenosis-1", False)
    on_dataset = study.evaluate(dataset_directory, model=result.model_name)
    assert (on_dataset.metrics["frames"], on_dataset.excluded_count) == (1, 2)
    assert study.evaluate(model=result.model_name).metrics == on_dataset.metrics
    loaded_model = annotator.load_model(result)
    assert loaded_model.evaluate(dataset_directory) == on_dataset
    assert study.evaluate(dataset_directory, model=loaded_model) == on_dataset


def test_evaluate_scores_the_served_starter_like_load_model(study, dataset_directory):
    expected = annotator.load_model().evaluate(dataset_directory).metrics
    assert expected["f1"] > 0
    assert study.evaluate(dataset_directory).metrics == expected


@pytest.mark.parametrize(
    "budget",
    [{"minutes": 0}, {"steps": -1}, {"steps": 2.5}, {"seed": "1"}, {"minutes": 1, "steps": 1}],
)
def test_train_rejects_an_invalid_budget(tmp_path, budget):
    with pytest.raises(annotator.UserError, match=next(iter(budget))):
        annotator.Workspace(tmp_path).train(**budget)
