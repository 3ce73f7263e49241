import pytest

from annotator.evaluation.lineage import Lineage, read_lineage
from annotator.imaging.records import Split
from annotator.snapshots.content import capture_snapshot
from annotator.training.calibration import select_calibration_frames
from annotator.training.rounds import RoundRequest, run_round
from learners.angiography.unet.settings import UNetSettings
from learners.regions import Suggestion
from learners.registry import LEARNERS, LearnerSpec
from learners.tasks import Task
from tests.support.factories import add_labelled_frame, draw_texture, make_lesion

LESIONS = (make_lesion(0, 0), make_lesion(40, 40))


class LowScoreLearner:
    """Finds every lesion, with scores under the thresholds that it writes."""

    def fit(self, examples, task, start, run):
        UNetSettings(first_score=0.6, further_score=0.6).write(run.folder)
        (run.folder / "example_count").write_text(str(len(examples)))

    def load(self, directory):
        self.settings = UNetSettings.read(directory)
        return self

    def predict(self, images, task):
        candidates = (make_lesion(0, 0, score=0.59), make_lesion(40, 40, score=0.59))
        count = 2 if self.settings.further_score <= 0.59 else 0
        return [Suggestion(candidates[:count], doubtful=candidates[count:]) for _ in images]


def add_patients(workspace, patient_count, split=Split.TRAIN, first_seed=0):
    return [
        add_labelled_frame(workspace, draw_texture(seed), split, LESIONS, patient=str(seed // 2))
        for seed in range(first_seed, first_seed + 2 * patient_count)
    ]


def select_frames(workspace, lineage):
    labelled = capture_snapshot(workspace, "").list_labelled_frames(workspace, Task.STENOSIS)
    return [frame for frame, _ in select_calibration_frames(workspace, labelled, lineage)]


@pytest.mark.parametrize(("patient_count", "expected_count"), [(14, 0), (15, 6), (22, 8)])
def test_select_calibration_frames_takes_a_fifth_of_the_patients_or_none(
    workspace, patient_count, expected_count
):
    add_patients(workspace, patient_count)
    frames = select_frames(workspace, Lineage())
    assert len(frames) == expected_count
    assert len({frame.split_group_id for frame in frames}) == expected_count / 2


def test_select_calibration_frames_skips_patients_that_an_ancestor_trained_on(workspace):
    frames = add_patients(workspace, 20)
    selected = select_frames(workspace, Lineage().extend(frames[:34:2]))
    assert {frame.id for frame in selected} == {frame.id for frame in frames[34:]}


def test_run_round_fits_thresholds_on_frames_outside_training_and_validation(
    workspace, monkeypatch
):
    monkeypatch.setitem(
        LEARNERS, "unet", LearnerSpec(f"{__name__}:LowScoreLearner", (Task.STENOSIS,))
    )
    training_keys = {frame.key for frame in add_patients(workspace, 20)}
    add_patients(workspace, 10, Split.VALIDATION, first_seed=100)
    UNetSettings(first_score=0.6, further_score=0.6).write(
        workspace.models_directory / "unet-starter"
    )
    assert run_round(workspace, Task.STENOSIS, RoundRequest()).state == "promoted"
    model_directory = workspace.models_directory / "stenosis-1"
    lineage = read_lineage(workspace, model_directory)
    assert lineage.thresholds.frame_keys == training_keys - lineage.weights.frame_keys
    assert (
        len(lineage.weights.frame_keys)
        == int((model_directory / "example_count").read_text())
        == 32
    )
    assert UNetSettings.read(model_directory).first_score < 0.6
    run_round(workspace, Task.STENOSIS, RoundRequest())
    assert read_lineage(workspace, workspace.models_directory / "stenosis-2") == lineage
