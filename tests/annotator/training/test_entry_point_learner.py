"""A learner in another installed package, registered through `annotator.learners`."""

import os

import pytest

from annotator.distributed.subprocesses import SupervisedProcess
from annotator.imaging.records import Split
from annotator.reports.status import get_status
from learners.errors import UserError
from learners.registry import LEARNERS, get_learner_spec, make_learner
from learners.tasks import Task
from tests.support.factories import add_labelled_frame, draw_texture, make_lesion

ENTRY_POINTS = """
[annotator.learners]
first-box = first_box_plugin:FirstBoxLearner
no-tasks = first_box_plugin:Box
missing = absent_module:Learner
unet = absent_module:Learner
"""
PLUGIN_SOURCE = """
import json

from learners.regions import Region, Suggestion
from learners.shapes import Box


class FirstBoxLearner:
    tasks = ("stenosis",)

    def fit(self, examples, task, start, run):
        bounds = examples[0].labels[task][0].shape.geometry().bounds
        (run.folder / "box.json").write_text(json.dumps(bounds))

    def load(self, folder):
        self.box = Box(*json.loads((folder / "box.json").read_text()))
        return self

    def predict(self, images, task):
        return [Suggestion((Region("stenosis", self.box, score=0.9),)) for _ in images]
"""


@pytest.fixture(autouse=True)
def _install_plugin(tmp_path, monkeypatch):
    site_directory = tmp_path / "site-packages"
    dist_info = site_directory / "first_box_plugin-1.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: first-box-plugin\nVersion: 1.0\n"
    )
    (dist_info / "entry_points.txt").write_text(ENTRY_POINTS)
    (site_directory / "first_box_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(site_directory)
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)


def test_entry_point_learner_is_trained_and_promoted_in_a_subprocess(workspace, tmp_path):
    for seed in range(24):
        split = Split.TRAIN if seed < 4 else Split.VALIDATION
        add_labelled_frame(workspace, draw_texture(seed), split, (make_lesion(),))
    log_path = tmp_path / "round.log"
    options = ["--workspace", str(workspace.directory), "--learner", "first-box"]
    round_process = SupervisedProcess(["annotator", "train", *options], log_path)
    try:
        exit_code = round_process.process.wait(timeout=600)
    finally:
        round_process.stop()
    assert exit_code == 0, log_path.read_text()
    served_name = get_status(workspace).tasks[Task.STENOSIS].served
    assert (workspace.models_directory / served_name / "box.json").exists()


@pytest.mark.parametrize(
    ("name", "task", "message"),
    [
        ("first-box", Task.VESSELS, "not one of those for vessels"),
        ("no-tasks", Task.STENOSIS, "tasks=None"),
        ("missing", Task.STENOSIS, "absent_module:Learner.* cannot be imported"),
        ("frist-box", Task.STENOSIS, "'frist-box' is not one of .*first-box"),
    ],
)
def test_make_learner_explains_an_unusable_name(name, task, message):
    with pytest.raises(UserError, match=message):
        make_learner(name, task)


def test_entry_point_cannot_replace_a_built_in_learner():
    assert get_learner_spec("unet") is LEARNERS["unet"]
