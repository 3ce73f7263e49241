"""Annotating CT slices in the browser."""

import nibabel
import numpy as np
import pytest

from annotator.imaging.records import Split
from annotator.store.queries.models import deploy_model
from annotator.store.tables import Model
from learners.ct.slices import UNLABELLED
from learners.registry import CT_PHANTOM_MODEL
from learners.shapes import rasterize_union
from learners.tasks import Task
from tests.support.app_process import wait_until
from tests.support.factories import get_ct_phantom, save_nifti

CORONARY, STRUCTURES = Task.CT_CORONARY, Task.CT_STRUCTURES


@pytest.fixture(scope="module")
def app(demo_copy, tmp_path_factory):
    """An app with a scan whose axes are flipped and swapped, serving the phantom model."""
    app = demo_copy(queue_size=5, structures=["aorta", "left <b>atrium</b>"])
    # The split is drawn from the workspace's key, and one key in five would hold this scan out.
    seeded_secrets = app.workspace.secrets.model_copy(update={"hash_key": "seed 0"})
    app.workspace.secrets_file.write_text(seeded_secrets.model_dump_json())
    app.scan_path = save_nifti(
        get_ct_phantom(101).volume.hu, tmp_path_factory.mktemp("ct") / "1.nii"
    )
    with app.workspace.sessions.begin() as session:
        model = Model(
            name="m", task=CORONARY, learner="coarse-to-fine", directory=str(CT_PHANTOM_MODEL)
        )
        deploy_model(session, model, "by hand")
    return app.start(app.scan_path, "--task", CORONARY, "--task", STRUCTURES)


def test_brush_stroke_is_exported_to_the_voxels_under_it(app, reader, tmp_path):
    queue_item = app.list_waiting_items(CORONARY)[0]
    assert queue_item.frame.split is Split.TRAIN
    reader.open_task(app.get_project_id(CORONARY), queue_item.ls_task_id)
    assert len(reader.list_region_ids()) == 1
    assert reader.page.locator(".neighbours img").count() >= 1
    reader.page.keyboard.press("ArrowLeft" if queue_item.frame.frame_index else "ArrowRight")
    reader.page.get_by_text("view only").wait_for()
    reader.page.keyboard.press("Home")
    reader.page.locator(".cine-preview").wait_for(state="hidden")
    reader.paint_stroke((20, 130), (50, 130), frame_size=queue_item.frame.width)
    reader.page.screenshot(path=tmp_path / "ct.png")
    reader.submit()
    [annotation] = wait_until(lambda: app.list_annotations(queue_item))
    assert sorted(annotation.outcomes.values()) == ["edited"]

    slice_index = queue_item.frame.frame_index
    painted = rasterize_union(
        (region.shape for region in annotation.regions.values()), queue_item.frame.size_hw
    )
    assert painted[130, 20:50].all()
    assert not painted[:110, :15].any()
    assert (painted & get_ct_phantom(101).lumen[slice_index]).any()
    expected = np.full(get_ct_phantom(101).lumen.shape, UNLABELLED, np.uint8)
    expected[slice_index] = painted
    app.run_command("export", "--task", CORONARY, "--out", tmp_path / "out")
    [exported] = map(nibabel.load, tmp_path.glob("out/train/*.label.nii.gz"))
    assert np.allclose(exported.affine, nibabel.load(app.scan_path).affine)
    expected_volume = nibabel.load(save_nifti(expected, tmp_path / "expected.nii"))
    assert np.array_equal(exported.dataobj, expected_volume.dataobj)


def test_slices_are_queued_in_order(app):
    slice_indices = [item.frame.frame_index for item in app.list_waiting_items(STRUCTURES)]
    assert len(slice_indices) > 2
    assert slice_indices == sorted(slice_indices)


def test_structures_are_stored_under_the_configured_names(app, reader):
    queue_item = app.list_waiting_items(STRUCTURES)[0]
    reader.open_task(app.get_project_id(STRUCTURES), queue_item.ls_task_id)
    assert reader.page.get_by_text("left <b>atrium</b>").is_visible()
    reader.paint_stroke((60, 60), (90, 70), frame_size=queue_item.frame.width, label=2)
    reader.submit()
    [annotation] = wait_until(lambda: app.list_annotations(queue_item))
    assert [region.label for region in annotation.regions.values()] == ["left <b>atrium</b>"]
