import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import annotator
from annotator.evaluation.lineage import read_lineage
from annotator.imaging.records import Split
from annotator.reports.round_progress import read_round_progress
from annotator.store.queries.models import deploy_model, get_model
from annotator.training import lazy_examples
from learners.angiography.unet.learner import UNetLearner
from learners.angiography.unet.predictor import UNetPredictor
from learners.angiography.unet.settings import UNetSettings
from learners.curves import read_curve
from learners.errors import UserError
from learners.regions import Region
from learners.shapes import Box
from learners.tasks import STENOSIS, Task
from tests.support.factories import (
    StubLearner,
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    make_lesion,
)

LESIONS = (make_lesion(0, 0), make_lesion(40, 0), make_lesion(0, 40), make_lesion(40, 40))


@pytest.fixture
def study(workspace):
    return annotator.Workspace(workspace.directory)


def add_frames(workspace, seeds, split=Split.TRAIN, regions=LESIONS):
    return [
        add_labelled_frame(workspace, draw_texture(seed), split, regions, name=f"{seed}.png")
        for seed in seeds
    ]


def serve_model(workspace, name):
    with workspace.sessions.begin() as session:
        deploy_model(session, get_model(session, name), "")


def read_weights(result):
    return (result.directory / "weights.safetensors").read_bytes()


def test_train_with_steps_and_seed_repeats_its_weights_and_provenance(workspace, study):
    frames = add_frames(workspace, range(3))
    study.create_snapshot("v1")
    first = study.train(steps=2, seed=0, resolution=64)
    serve_model(workspace, first.model_name)
    annotate_frame(workspace, frames[0], is_adjudication=True)
    second = study.train(steps=2, seed=0, resolution=64, snapshot="v1")
    other_seed = study.train(steps=2, seed=1, resolution=64, snapshot="v1", start="starter")
    assert read_weights(first) == read_weights(second) != read_weights(other_seed)
    assert first.provenance == second.provenance != other_seed.provenance
    made = first.provenance
    assert (made.snapshot, made.snapshot_hash) == ("v1", study.list_snapshots()[0].hash)
    assert (made.parent, made.seed, made.steps, made.completed_steps) == (
        "stenosis-starter",
        0,
        2,
        2,
    )
    assert {"python", "torch", "timm", "numpy"} <= made.environment.packages.keys()


def test_train_uses_the_encoder_and_rate_and_validates_outside_the_gates_frames(
    workspace, study, monkeypatch
):
    training_keys = {frame.key for frame in add_frames(workspace, range(8))}
    add_frames(workspace, range(15, 18), Split.VALIDATION)
    validated_sums = set()
    original_fit = UNetLearner.fit

    def record_validation_frames(self, examples, task, start, run):
        validated_sums.update(example.load().sum() for example in run.validation_examples)
        assert not validated_sums & {example.load().sum() for example in examples}
        original_fit(self, examples, task, start, run)

    monkeypatch.setattr(UNetLearner, "fit", record_validation_frames)
    options = {"backbone": "test_convnext", "resolution": 64, "learning_rate": 0.02}
    result = study.train(steps=3, until_plateau=True, **options)
    assert len(validated_sums) == 3
    assert validated_sums <= {draw_texture(seed).sum() for seed in range(8)}
    assert read_lineage(workspace, result.directory).thresholds.frame_keys < training_keys
    settings = UNetSettings.read(result.directory)
    assert (settings.encoder, settings.frame_px) == ("test_convnext", 64)
    assert (result.provenance.parent, result.provenance.start_hash) == (None, None)

    curve = read_curve(result.directory)
    assert curve[0].learning_rate == pytest.approx(0.05 * 0.02)
    events = EventAccumulator(str(result.directory)).Reload()
    losses = [event.value for event in events.Scalars("train/loss")]
    assert losses == pytest.approx([point.loss for point in curve])
    assert [event.step for event in events.Scalars("validation/score")] == [3]
    monkeypatch.setattr(UNetLearner, "fit", original_fit)
    assert study.train(steps=1, start=result.model_name).provenance.parent == result.model_name


def test_train_computes_no_label_before_the_first_step_and_publishes_progress(
    workspace, study, monkeypatch
):
    add_frames(workspace, range(3), regions=(Region(STENOSIS, Box(5, 5, 40, 40)),))
    monkeypatch.setattr(lazy_examples, "outline_at", lambda *_: calls.append("outline"))
    monkeypatch.setattr(UNetPredictor, "compute_outputs", lambda *_: calls.append("predict"))
    calls, states = [], []
    original_fit = UNetLearner.fit

    def record_fit(*arguments):
        calls.append("fit")
        original_fit(*arguments)
        states.append(read_round_progress(workspace, Task.STENOSIS))

    monkeypatch.setattr(UNetLearner, "fit", record_fit)
    study.train(steps=2, resolution=64)
    assert calls == ["fit", "outline", "outline", "outline"]
    [state] = states
    assert (state.round_id, state.stage) == (1, "student")
    assert [point.step for point in state.curve] == [1, 2]
    assert read_round_progress(workspace, Task.STENOSIS) is None


def test_train_on_a_snapshot_pseudo_labels_only_its_frames(workspace, study, stub_learner):
    add_frames(workspace, [0])
    add_stills(workspace, map(draw_texture, range(1, 9)))
    study.create_snapshot("v1")
    options = {"learner": "stub_learner", "snapshot": "v1", "seed": 3}
    expected = study.train(**options).provenance.unread_frames
    for frame in add_stills(workspace, map(draw_texture, range(9, 15)))[:5]:
        annotate_frame(workspace, frame, is_adjudication=True)
    assert study.train(**options).provenance.unread_frames == expected != []


@pytest.mark.parametrize("is_moved", [False, True])
def test_resumed_round_keeps_its_snapshot_unless_a_training_frame_is_held_out(
    workspace, study, stub_learner, monkeypatch, run, is_moved
):
    def interrupt(*_):
        raise KeyboardInterrupt

    frames = add_frames(workspace, range(2))
    with monkeypatch.context() as patch:
        patch.setattr(StubLearner, "fit", interrupt)
        with pytest.raises(KeyboardInterrupt):
            study.train(learner="stub_learner", seed=7)
    frames += add_frames(workspace, [2])
    if is_moved:
        run("resplit", "--frame", frames[0].name, "--split", "test")
    result = study.train()
    expected_keys = {frame.key for frame in (frames[1:] if is_moved else frames[:2])}
    assert read_lineage(workspace, result.directory).weights.frame_keys == expected_keys
    assert (result.model_name, result.provenance.seed) == ("stenosis-1", 7)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"seed": -1}, "seed must be"),
        ({"resolution": 100}, "multiple of 32"),
        ({"learning_rate": float("nan")}, "learning rate must be"),
        ({"snapshot": "v9"}, "no snapshot has"),
        ({"start": "vessels-starter"}, "is a model for --task vessels"),
        ({"start": "starter", "backbone": "resnet18"}, "is another network"),
        ({"backbone": "resnet19"}, "not the name of a timm model"),
        ({"backbone": "test_vit", "resolution": 64}, "cannot be a U-Net's encoder"),
        ({"learner": "yolo", "until_plateau": True}, "does not take --until-plateau"),
        ({"until_plateau": True}, "needs 10 regions of 3 patients"),
    ],
)
def test_train_rejects_invalid_options(workspace, study, options, expected_message):
    add_frames(workspace, [0])
    with pytest.raises(UserError, match=expected_message):
        study.train(steps=1, **options)
