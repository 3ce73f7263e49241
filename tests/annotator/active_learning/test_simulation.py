import json
from pathlib import Path

import pytest

from annotator.active_learning.simulation import arm
from annotator.active_learning.simulation.experiment import run_simulation
from annotator.active_learning.simulation.plan import SimulationPlan
from annotator.distributed.cluster import RayCluster
from annotator.formats import registry
from annotator.imaging.records import LabelledFrame, Split
from learners.angiography.unet.learner import UNetLearner
from learners.angiography.unet.settings import UNetSettings
from learners.errors import UserError
from learners.tasks import Task
from tests.support.factories import StubLearner, add_labelled_frame, draw_texture, make_lesion


@pytest.fixture
def plan(tmp_path):
    frames = [
        LabelledFrame(
            f"{seed}.png", (64, 64), draw_texture(seed).copy, {Task.STENOSIS: (make_lesion(15),)}
        )
        for seed in range(700)
    ]
    registry.export(frames, Task.STENOSIS, "coco", tmp_path / "data")
    options = {"rounds": 2, "labels": 60, "steps": 2, "side_px": 64, "imagenet": False}
    return SimulationPlan(
        dataset=tmp_path / "data", task=Task.STENOSIS, strategy="varied", **options
    )


def test_run_simulation_resumes_avoids_the_starter_and_plots_curves(plan, tmp_path, monkeypatch):
    initial_model_names = []
    original_score = arm._score_served_model

    def fit(_, examples, task, start, run):
        initial_model_names.append(start.name)
        StubLearner().fit(examples, task, start, run)
        # A stenosis round of the U-Net refits the thresholds in this file.
        UNetSettings().write(run.folder)

    def write_untrained(_, directory, seed):
        directory.mkdir()
        (directory / "stub.json").write_text('{"left": 40}')

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(UNetLearner, "fit", fit)
    monkeypatch.setattr(UNetLearner, "load", StubLearner.load)
    monkeypatch.setattr(UNetLearner, "write_untrained", write_untrained)
    monkeypatch.setattr(arm, "_score_served_model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_simulation(plan, 1, tmp_path / "out", RayCluster())
    monkeypatch.setattr(arm, "_score_served_model", original_score)
    result = run_simulation(plan, 1, tmp_path / "out", RayCluster())

    assert len(initial_model_names) == 2 * 4
    assert set(initial_model_names) == {"untrained", "stenosis-1"}
    # The gate needs 20 validation frames, which takes 100 labels.
    assert {count: spread.mean for count, spread in result.scores["loop"].items()} == {
        60: 0,
        120: 0.75,
    }
    # A suggestion that misses is deleted, and the lesion is drawn.
    workloads = [(point.corrections, point.recall) for point in result.curves[0].points]
    assert workloads == [(2, 0), (0, 1)]
    assert list(result.scores["random-doubled"]) == [120, 240]
    assert (tmp_path / "out" / "curves.png").stat().st_size > 10_000
    with pytest.raises(UserError, match="other options"):
        run_simulation(plan.model_copy(update={"steps": 3}), 1, tmp_path / "out", RayCluster())


def test_run_simulation_rejects_a_dataset_that_is_too_small(plan, tmp_path):
    with pytest.raises(UserError, match="need 1200 frames"):
        run_simulation(plan.model_copy(update={"labels": 300}), 1, tmp_path / "out", RayCluster())
    assert not (tmp_path / "out").exists()


def test_simulate_starts_from_the_served_model_and_scores_only_unseen_frames(
    run, workspace, stub_learner
):
    frames = [
        LabelledFrame(
            f"{seed}.png",
            (64, 64),
            draw_texture(seed).copy,
            {Task.STENOSIS: (make_lesion(10 if seed == 0 else 14),)},
            Split.VALIDATION if seed < 3 else Split.TRAIN,
        )
        for seed in range(24)
    ]
    registry.export(frames, Task.STENOSIS, "coco", Path("data"))
    add_labelled_frame(workspace, draw_texture(0), Split.TRAIN, (make_lesion(),))
    run("train", "--learner", "stub_learner")
    run("models", "promote", "stenosis-1")
    options = "--seeds", 1, "--rounds", 1, "--labels", 8, "--steps", 2
    code, _, errors = run("simulate", "data", "--model", "served", *options)
    assert (code, "the patients of 1 frame." in errors) == (0, True)
    result = json.loads(Path("simulation/curves.json").read_text())
    assert result["start_score"] == result["scores"]["loop"]["8"]["mean"] == 0.8
