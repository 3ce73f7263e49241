from unittest.mock import patch

import cv2
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, FileMetaDataset, uid
from sqlalchemy import select, update

from annotator.exporting.frames import build_labelled_frame
from annotator.imaging.cine_previews import write_previews
from annotator.imaging.cine_storage import read_cine
from annotator.imaging.records import LabelledFrame
from annotator.imaging.volumes.grid import VoxelGrid
from annotator.overlays.files import save_overlay
from annotator.store.tables import Frame, Series
from learners.tasks import Task
from tests.support.factories import add_labelled_frame, fetch_rows, get_phantom, make_lesion
from tests.support.text import draw_text

# The phantom is dimmed, so that any bright pixel is text.
BACKGROUND = get_phantom(1).image // 2
IMAGE, TEXT_MASK = draw_text(BACKGROUND)
CINE = np.stack([draw_text(np.roll(BACKGROUND, step, 0))[0] for step in range(5)])


def save_dicom(path, pixels, **tags):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.SOPClassUID, file.Modality = uid.XRayAngiographicImageStorage, "XA"
    file.set_pixel_data(pixels, "MONOCHROME2", 8)
    file.update(tags)
    file.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture(params=["png", "dicom", "cine", "video", "labelled"])
def source(request, tmp_path):
    """A directory with one series that shows a name."""
    (directory := tmp_path / "source").mkdir()
    if request.param in ("dicom", "cine"):
        pixels = CINE if request.param == "cine" else IMAGE
        save_dicom(directory / "IM1", pixels, BurnedInAnnotation="NO")
    elif request.param == "video":
        video = cv2.VideoWriter(
            directory / "1.avi", cv2.VideoWriter.fourcc(*"MJPG"), 15, TEXT_MASK.shape
        )
        for image in CINE:
            video.write(np.dstack([image] * 3))
        video.release()
    else:
        cv2.imwrite(directory / "1.png", IMAGE)
    if request.param == "labelled":
        (directory / "1.txt").write_text("0 0.5 0.5 0.1 0.1\n")
        (directory / "classes.txt").write_text("stenosis\n")
    return directory


def count_images_with_text(workspace):
    images = [cv2.imread(path, 0) for path in workspace.directory.rglob("*.png")]
    for path in workspace.directory.rglob("*.cine"):
        images += read_cine(path)
    images += [cv2.imread(path, 0) for path in workspace.directory.rglob("*.jpg")]
    assert images
    return sum(image.max() > 200 for image in images)


def mark_unscanned(workspace):
    with workspace.sessions.begin() as session:
        session.execute(update(Frame).values(is_deidentified=None))


def assert_source_is_recognised(run, source):
    assert "Added 0 frames and 0 readings" in run("add", source)[1]
    code, output, _ = run("trace", source)
    assert (code, "not in this workspace" in output) == (0, False)


def test_add_blanks_text_and_recognises_the_source(run, workspace, source):
    code, _, errors = run("add", source)
    assert (code, "burned-in text blanked" in errors) == (0, True)
    assert count_images_with_text(workspace) == 0
    assert_source_is_recognised(run, source)
    assert "Scanned 0 frames" in run("redact")[1]


def test_redact_blanks_every_copy_and_keeps_frame_keys(run, workspace, source):
    with patch("annotator.ingestion.frames.find_text", lambda frames: np.zeros_like(frames[0])):
        run("add", source)
    mark_unscanned(workspace)
    for path in workspace.directory.rglob("*.cine"):
        write_previews(path, workspace.get_preview_directory(path.stem))
        workspace.get_video_path(path.stem).touch()
    text_count, keys = count_images_with_text(workspace), fetch_rows(workspace, select(Frame.key))

    assert f"would blank text in {len(keys)}." in run("redact", "--dry-run")[1]
    assert count_images_with_text(workspace) == text_count > 0
    assert f"blanked text in {len(keys)}." in run("redact")[1]
    assert not list(workspace.directory.rglob("*.webm"))
    assert count_images_with_text(workspace) == 0
    assert fetch_rows(workspace, select(Frame.key).filter_by(is_deidentified=True)) == keys
    assert_source_is_recognised(run, source)


def test_redact_reports_a_missing_image_and_scans_the_rest(run, workspace):
    missing, _ = (add_labelled_frame(workspace, get_phantom(seed).image) for seed in (1, 2))
    mark_unscanned(workspace)
    workspace.get_image_path(missing.key).unlink()
    code, output, errors = run("redact")
    assert (code, "Scanned 1 frame and" in output, missing.name in errors) == (1, True, True)


def test_redact_blanks_a_volume(run, workspace, tmp_path):
    hu = np.full((4, 128, 192), -1000, np.int16)
    hu[:, 40:120, 20:170] = np.random.default_rng(0).normal(40, 20, (4, 80, 150))
    affine = np.array(VoxelGrid.from_spacing(hu.shape, (1.0, 0.7, 0.7)).affine)
    nibabel.save(nibabel.Nifti1Image(hu.T, affine), tmp_path / "1.nii.gz")
    run("add", tmp_path / "1.nii.gz")
    [path] = workspace.directory.rglob("*.npy")
    volume = np.load(path)
    volume[:, draw_text(np.zeros(volume.shape[1:], np.uint8))[1]] = 3000
    np.save(path, volume)
    mark_unscanned(workspace)
    assert "blanked text in 4." in run("redact")[1]
    assert np.load(path).max() < 1000


def test_add_recognises_an_export_of_blanked_frames(run, workspace):
    add_labelled_frame(workspace, IMAGE, regions=[make_lesion(200, 200)])
    run("export", "--out", "exported")
    assert "Added 0 frames" in run("add", "exported")[1]


def test_seg_export_claims_deidentification_only_after_a_scan(run, workspace, tmp_path):
    def export_claims(name):
        run("export", "--format", "dicom-seg", "--out", name)
        paths = (tmp_path / name).rglob("*.dcm")
        return {pydicom.dcmread(path).PatientIdentityRemoved for path in paths}

    add_labelled_frame(workspace, IMAGE, regions=[make_lesion(200, 200)])
    assert export_claims("scanned") == {"YES"}
    mark_unscanned(workspace)
    assert export_claims("unscanned") == {"NO"}


def test_add_withholds_declared_text_only_if_none_is_found(run, workspace, tmp_path):
    assert run("add", save_dicom(tmp_path / "IM1", IMAGE, BurnedInAnnotation="YES"))[0] == 0
    undetected = save_dicom(tmp_path / "IM2", get_phantom(2).image, BurnedInAnnotation="YES")
    code, _, errors = run("add", undetected)
    assert (code, "--allow-burned-in" in errors) == (1, True)
    assert run("add", undetected, "--allow-burned-in")[0] == 0
    assert fetch_rows(workspace, select(Frame.is_deidentified).order_by(Frame.id)) == [True, False]


def test_add_again_corrects_stored_millimetres_and_angles(run, workspace, tmp_path):
    tags = {"PositionerPrimaryAngle": -60, "PositionerPrimaryAngleIncrement": 30}
    path = save_dicom(tmp_path / "IM1", CINE, PixelSpacing=[0.3, 0.3], **tags)
    run("add", path)
    with workspace.sessions.begin() as session:
        session.execute(update(Series).values(mm_per_px=0.3, frame_angles_deg=None))
    run("add", path)
    frame = fetch_rows(workspace, select(Frame))[0]
    acquisition = build_labelled_frame(
        workspace, frame, Task.STENOSIS, (), frame_index=4
    ).acquisition
    assert (acquisition.mm_per_px, acquisition.primary_angle_deg) == (None, 60)


def test_save_overlay_blanks_text(tmp_path):
    for name, image in {"text": IMAGE, "clean": BACKGROUND}.items():
        save_overlay(tmp_path, LabelledFrame(name, image.shape, image.copy, {}), ())
    text, clean = (cv2.imread(tmp_path / f"{name}_overlay.png", 0) for name in ("text", "clean"))
    assert np.abs(text.astype(int) - clean).max() < 60
