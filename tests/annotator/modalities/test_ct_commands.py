"""CT volumes through `add`, `train`, `predict`, `evaluate` and `export`."""

import json
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pytest
from sqlalchemy import select

from annotator.active_learning import queue
from annotator.demo import add_ct_demo
from annotator.imaging.records import Split
from annotator.risk.ct_profiles import extract_ct_profiles
from annotator.store.tables import Frame, QueueItem
from annotator.sync.predictions import serve_model_predictions
from annotator.training.datasets import load_training_data
from annotator.workspace import WorkspaceContext
from learners.ct.slices import UNLABELLED, require_slice
from learners.errors import UserError
from learners.metrics.frame_scores import compute_mask_dice
from learners.regions import Region
from learners.shapes import Box
from learners.tasks import LESION, VESSEL, Task
from tests.support.factories import (
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    get_ct_phantom,
    save_nifti,
)

CORONARY = ("--task", "ct-coronary")
SHAPE = (12, 40, 32)


def read_voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def save_small_case(seed, image_path, label_path=None, class_count=1):
    """Save a noisy volume with one bright cuboid for each class, and return its mask."""
    mask = np.zeros(SHAPE, np.uint8)
    for value in range(1, class_count + 1):
        mask[1:9, 9 * value : 9 * value + 6, 5 + seed : 11 + seed] = value
    noise = np.random.default_rng(seed).normal(0, 20, SHAPE)
    save_nifti((noise + 300.0 * mask).astype(np.int16), Path(image_path))
    if label_path:
        save_nifti(mask, Path(label_path))
    return mask


def list_slices():
    return fetch_rows(WorkspaceContext(Path("workspace")), select(Frame).order_by(Frame.id))


def test_predict_writes_a_mask_on_the_input_grid_with_its_lesions(run):
    phantom = get_ct_phantom(101)
    scan = save_nifti(phantom.volume.hu, Path("data/1.img.nii"))
    truth = save_nifti(phantom.lumen.view(np.uint8), Path("data/1.label.nii"))
    assert "no ct-coronary model" in run("predict", scan, *CORONARY, "--out", "m.nii.gz")[2]
    model = (*CORONARY, "--model", "phantom")
    exit_code, output, _ = run("predict", "data", *model, "--out", "found", "--overlay", "drawn")
    mask = Path("found/1.label.nii.gz")
    assert exit_code == 0
    assert np.allclose(nibabel.load(mask).affine, nibabel.load(scan).affine)
    assert (dice := compute_mask_dice(read_voxels(mask) > 0, read_voxels(truth) > 0)) > 0.7
    findings = json.loads(Path("found/1.findings.json").read_text())
    assert f"CAD-RADS {findings['cad_rads']}; lesions: {len(findings['lesions'])}" in output
    assert Path("drawn/1_vessel1.png").exists()
    metrics = json.loads(run("evaluate", "data", *model, "--json", "--report", "report")[1])
    assert len(Path("report/frames.csv").read_text().splitlines()) == 1 + metrics["volumes"]
    assert (metrics["volumes"], metrics["dice"]) == (1, pytest.approx(dice, abs=1e-3))
    assert "and 0 readings" in run("add", scan, mask)[1]
    for input_path in (scan, truth):
        original_bytes = input_path.read_bytes()
        assert "is not a model's mask" in run("predict", scan, *model, "--out", input_path)[2]
        assert input_path.read_bytes() == original_bytes


def test_evaluate_scores_an_empty_mask_only_with_empty_is_negative(run):
    save_small_case(1, "in/1.img.nii.gz")
    save_nifti(np.zeros(SHAPE, np.uint8), Path("in/1.label.nii.gz"))
    command = ("evaluate", "in", *CORONARY, "--model", "phantom", "--json")
    assert "holds no ct-coronary labels" in run(*command)[2]
    assert json.loads(run(*command, "--empty-is-negative")[1])["volumes"] == 1


def test_add_replaces_an_annotation_by_an_externally_corrected_mask(run):
    mask = save_small_case(1, "in/1.img.nii.gz", "in/1.label.nii.gz")
    assert "12 frames (CT volumes: 1) and 12 readings" in run("add", "in")[1]
    mask[3, 30:34, 20:24] = 1
    corrected = save_nifti(mask, Path("slicer/Segmentation-label.nii.gz"))
    assert "0 frames and 1 reading" in run("add", corrected)[1]
    assert "0 frames and 0 readings" in run("add", "in")[1]
    assert run("export", "--format", "nifti", "--out", "out")[:2] == (
        0,
        "Exported 1 volume of ct-coronary to out\n",
    )
    [exported], [image] = (Path("out").glob(f"train/*.{kind}.nii.gz") for kind in ("label", "img"))
    assert np.array_equal(read_voxels(exported), read_voxels(corrected))
    assert np.array_equal(read_voxels(image), read_voxels("in/1.img.nii.gz"))
    assert np.allclose(nibabel.load(exported).affine, nibabel.load(corrected).affine)
    assert list_slices()[0].name in run("trace", "in")[1]


def test_add_rejects_an_unpaired_mask_without_a_unique_volume(run):
    mask = save_small_case(1, "in/1.nii.gz")
    unpaired_mask = save_nifti(mask, Path("lone/mask.nii.gz"))
    assert "no volume here has this mask's grid" in run("add", unpaired_mask)[2]
    run("add", "in")
    save_nifti(mask, Path("broken/2.label.nii.gz"))
    Path("broken/2.img.nii.gz").write_text("not a scan")
    assert "0 readings" in run("add", "broken")[1]
    save_small_case(2, "in/2.nii.gz")
    assert "2 volumes here have this mask's grid" in run("add", "in", unpaired_mask)[2]


def test_export_round_trip_keeps_unlabelled_slices_unlabelled(run):
    save_small_case(1, "in/1.nii.gz")
    run("add", "in")
    workspace, box = WorkspaceContext(Path("workspace")), Region(VESSEL, Box(2, 4, 5, 9))
    annotate_frame(workspace, list_slices()[3], box, task=Task.CT_CORONARY)
    annotate_frame(workspace, list_slices()[4], task=Task.CT_CORONARY)
    run("export", *CORONARY, "--out", "out")
    expected = np.full(SHAPE, UNLABELLED, np.uint8)
    expected[3:5], expected[3, 4:9, 2:5] = 0, 1
    [exported] = Path("out").glob("train/*.label.nii.gz")
    assert np.array_equal(
        read_voxels(exported), read_voxels(save_nifti(expected, Path("expected.nii")))
    )
    assert "and 2 readings" in run("add", "out", "--workspace", "second")[1]

    assert run("export", *CORONARY, "--format", "dicom-seg", "--out", "dicom")[0] == 0
    [seg] = map(highdicom.seg.segread, Path("dicom").glob("train/*/seg.dcm"))
    assert seg.get_volume(segment_numbers=[1]).array.sum() == 15
    assert "0 frames and 0 readings; 12 already there" in run("add", "dicom")[1]


def test_train_uses_unlabelled_volumes_and_the_gate_counts_volumes(run):
    for seed, split in enumerate(("train", "val", "val")):
        save_small_case(seed, f"in/{split}/{seed}.img.nii.gz", f"in/{split}/{seed}.label.nii.gz")
    save_small_case(5, "unread/5.nii.gz")
    run("add", "in")
    run("add", "unread")
    workspace = WorkspaceContext(Path("workspace"))
    data = load_training_data(workspace, Task.CT_CORONARY, minutes=1, seed=0)
    series_ids = {Path(require_slice(example.load).volume.key).stem for example in data.examples}
    assert series_ids == {frame.series_id for frame in list_slices() if frame.split is Split.TRAIN}
    exit_code, output, _ = run("train", *CORONARY, "--steps", 4)
    assert (exit_code, output.split(": ")[1]) == (
        0,
        "18 more validation volumes with regions are needed\n",
    )
    assert "after 18 more validation volumes" in run("status")[1]
    assert run("models", "export", "ct-coronary-1", *CORONARY, "--out", "model")[0] == 0
    assert run("predict", "unread", *CORONARY, "--model", "model", "--out", "m.nii")[0] == 0


def test_structure_names_are_preserved_by_add_predict_and_export(run):
    for seed in range(2):
        save_small_case(
            seed, f"in/imagesTr/c{seed}.nii.gz", f"in/labelsTr/c{seed}.nii.gz", class_count=2
        )
    labels = {"0": "background", "1": "aorta", "2": "left <atrium>"}
    Path("in/dataset.json").write_text(json.dumps({"labels": labels}))
    task = ("--task", "ct-structures")
    assert "24 readings" in run("add", "in")[1]
    assert run("train", *task, "--steps", 4)[0] == 0
    _, output, _ = run("predict", "in", *task, "--model", "ct-structures-1", "--out", "found")
    assert output.count("1 is aorta, 2 is left <atrium>") == 2
    run("export", *task, "--out", "out")
    assert labels.items() < json.loads(Path("out/dataset.json").read_text())["labels"].items()
    exported = {read_voxels(path).tobytes() for path in Path("out").glob("labels*/*")}
    assert exported == {read_voxels(path).tobytes() for path in Path("in").glob("labels*/*")}


@pytest.mark.parametrize("learner", ["haralick-resnet", "deepconvnet"])
def test_train_and_predict_run_the_slice_classifiers(run, learner):
    save_small_case(1, "in/1.nii.gz")
    run("add", "in")
    for frame in list_slices()[:4]:
        regions = [Region(LESION, Box(0, 0, 32, 40))] * (frame.frame_index % 2)
        annotate_frame(WorkspaceContext(Path("workspace")), frame, *regions, task=Task.LESION)
    assert run("train", "--task", "lesion", "--learner", learner, "--steps", 4)[0] == 0
    _, output, _ = run(
        "predict", "in", "--task", "lesion", "--model", "lesion-1", "--out", "f.json"
    )
    assert "on 12 frames" in output


def test_refill_queue_selects_only_frames_of_the_task_modality(run):
    save_small_case(1, "in/1.nii.gz")
    run("add", "in")
    add_stills(workspace := WorkspaceContext(Path("workspace")), map(draw_texture, range(3)))
    for task, count in ((Task.STENOSIS, 3), (Task.CT_CORONARY, 12)):
        queue.refill_queue(workspace, task)
        items = fetch_rows(workspace, select(QueueItem).filter_by(task=task))
        assert [item.frame.is_slice for item in items] == [task is Task.CT_CORONARY] * count
    payloads = serve_model_predictions(workspace, Task.CT_CORONARY, list_slices()[:12])
    assert not any(payload.regions for payload in payloads)


def test_phantom_model_and_real_scans_never_share_a_workspace(run):
    add_ct_demo(WorkspaceContext(Path("demo")), volume_count=0)
    save_small_case(1, "in/1.nii.gz")
    assert "CT demo's workspace" in run("add", "in", "--workspace", "demo")[2]
    _, _, error = run("predict", "in", *CORONARY, "--out", "m.nii", "--workspace", "demo")
    assert "know only phantoms" in error
    run("add", "in")
    with pytest.raises(UserError, match="has real scans"):
        add_ct_demo(WorkspaceContext(Path("workspace")))


def test_extract_ct_profiles_shows_the_stenoses_of_an_annotated_volume(run):
    phantom = get_ct_phantom(101)
    save_nifti(phantom.volume.hu, Path("in/7.img.nii"))
    save_nifti(phantom.lumen.view(np.uint8), Path("in/7.label.nii"))
    run("add", "in")
    workspace = WorkspaceContext(Path("workspace"))
    with workspace.sessions() as session:
        profiles = extract_ct_profiles(workspace, session, workspace.pseudonymize("patient", "7"))
    assert len(profiles) == 4
    assert all(1.5 < np.median(profile) < 4 for profile in profiles)
    assert min(profile[20:-20].min() / np.median(profile) for profile in profiles) < 0.6
