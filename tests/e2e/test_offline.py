"""The main workflow, in a network namespace that counts outbound attempts."""

import httpx
from sqlalchemy import select

from annotator.imaging.records import Split
from annotator.store.tables import Round
from annotator.workspace import WorkspaceContext
from tests.support.app_process import AppProcess, build_true_result, wait_until
from tests.support.dicom_cd import write_cd
from tests.support.factories import add_phantoms
from tests.support.label_studio_database import copy_empty_database
from tests.support.offline import run_offline


def run_offline_scenario(directory):
    app = AppProcess(directory / "workspace", round_after_readings=0)
    add_phantoms(app.workspace, [Split.TRAIN] * 4 + [Split.VALIDATION])
    app.start()
    try:
        httpx.get(f"{app.label_studio_url}/heidi-tips")
        queue_item = next(
            queue_item
            for queue_item in app.list_waiting_items()
            if queue_item.frame.split is Split.TRAIN
        )
        app.submit(queue_item, build_true_result(queue_item.frame))
        wait_until(lambda: app.list_annotations(queue_item))
    finally:
        app.stop()
    for arguments in (
        ("add", write_cd(directory / "cd")),
        ("predict", directory / "cd", "--out", directory / "predictions.json"),
        ("train", "--steps", 2),
        ("train", "--minutes", 0.02, "--learner", "yolo"),
    ):
        process = app.run_command(*arguments)
        assert process.returncode == 0, process.stderr
    assert [(round_.learner, round_.state) for round_ in app.query_rows(select(Round))] == [
        ("unet", "not promoted"),
        ("yolo", "not promoted"),
    ]


def test_workflow_makes_no_outbound_request(demo, tmp_path):
    copy_empty_database(demo, WorkspaceContext(tmp_path / "workspace"))
    run_offline(run_offline_scenario, tmp_path)
