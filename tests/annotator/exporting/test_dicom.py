"""`export-dicom`, checked with dciodvfy and read back from a real Orthanc."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import highdicom as hd
import numpy as np
import pytest
from pydicom import uid
from pydicom.sr.codedict import codes
from sqlalchemy import select

from annotator.imaging.dicomweb import server
from annotator.store.tables import Frame, Outcome
from learners.regions import Author, Grade, Measurement, Region
from learners.shapes import Box, Mask
from learners.tasks import Task
from tests.support.dicom_cd import IDENTIFIERS
from tests.support.factories import (
    annotate_frame,
    draw_texture,
    fetch_rows,
    get_phantom,
    make_lesion,
)
from tests.support.orthanc import PASSWORD, USER, Orthanc, run_proxy
from tests.support.pacs_studies import make_instance

CALIBRATION = {"PixelSpacing": [0.25, 0.25], "PixelSpacingCalibrationType": "GEOMETRY"}
GRADED_LESION = make_lesion(
    grade=Grade.P70_90,
    reader_percent=80,
    measurement=Measurement(4, 10, 20),
    segment="6",
    attributes={"calcification": "severe"},
)


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        yield orthanc


@pytest.fixture
def add_original(run, workspace):
    """Save an instance in `originals`, add it to the training split, and return its frames."""

    def add(instance, split="train"):
        known_ids = fetch_rows(workspace, select(Frame.id))
        Path("originals").mkdir(exist_ok=True)
        instance.save_as(path := f"originals/{instance.SOPInstanceUID}")
        assert run("add", path, "--split", split)[0] == 0
        return list_frames(workspace, Frame.id.not_in(known_ids))

    return add


def list_frames(workspace, *conditions):
    return fetch_rows(workspace, select(Frame).where(*conditions).order_by(Frame.frame_index))


@pytest.fixture
def cine_frames(monkeypatch):
    """Twelve different frames, of which `add` takes three."""
    monkeypatch.setattr("annotator.ingestion.frames.select_key_frames", lambda _: [2, 5, 9])
    return [draw_texture(seed, 128) for seed in range(12)]


def read_objects(directory):
    """Return the files under `directory` by stem, after checking each with dciodvfy."""
    objects = {}
    for path in Path(directory).rglob("*.dcm"):
        report = subprocess.run(["dciodvfy", path], capture_output=True, text=True)
        assert (report.returncode, "Error" in report.stderr) == (0, False), report.stderr
        read = hd.seg.segread if path.name.startswith("seg") else hd.sr.srread
        objects[path.stem] = read(path)
    return objects


def get_observer(item):
    """Return the name of the person or device in the observation context of `item`."""
    [name] = [
        str(child.value)
        for child in item.ContentSequence
        if child.name in (codes.DCM.PersonObserverName, codes.DCM.DeviceObserverName)
    ]
    return name


def list_values(group):
    """Return the name, value and observer of each number and text in a measurement group."""
    return [
        (item.name.meaning, item.value, get_observer(item))
        for item in group[0].ContentSequence
        if item.RelationshipType == "CONTAINS" and item.ValueType in ("NUM", "TEXT")
    ]


def test_results_return_to_the_pacs_on_the_right_frames(
    run, workspace, orthanc, cine_frames, monkeypatch, tmp_path
):
    monkeypatch.setenv("ANNOTATOR_PACS_USER", USER)
    monkeypatch.setenv("ANNOTATOR_PACS_PASSWORD", PASSWORD)
    cine = make_instance(1, pixels=cine_frames, **CALIBRATION)
    orthanc.client.store_instances([cine])
    query = orthanc.url, "--dates", "1 March 2024"
    assert run("add", *query)[0] == 0
    first, second, negative = list_frames(workspace)
    regions = GRADED_LESION, make_lesion(50, 60), make_lesion(100, 30)
    annotate_frame(workspace, first, *regions[:2], outcomes={"r1": Outcome.ACCEPTED})
    annotate_frame(workspace, second, regions[2])
    annotate_frame(workspace, negative)

    for _ in range(2):
        code, output, _ = run("export-dicom", *query, "--to", orthanc.url)
        assert (code, output) == (0, "Exported 1 segmentation and 1 structured report.\n")
    stored = orthanc.client.retrieve_study(cine.StudyInstanceUID)
    assert sorted(dataset.Modality for dataset in stored) == ["SEG", "SR", "XA"]
    for dataset in stored:
        assert dataset.PatientID == cine.PatientID
        if dataset.Modality != "XA":
            dataset.save_as(tmp_path / f"{dataset.Modality.lower()}.dcm")
    objects = read_objects(tmp_path)

    frame_numbers = [frame.frame_index + 1 for frame in (first, first, second)]
    masks = objects["seg"].get_pixels_by_source_frame(
        cine.SOPInstanceUID, list(range(1, 13)), assert_missing_frames_are_empty=True
    )
    expected = np.zeros_like(masks)
    for index, (number, region) in enumerate(zip(frame_numbers, regions, strict=True)):
        expected[number - 1, ..., index] = region.shape.to_mask(first.size_hw)
    assert np.array_equal(masks, expected)
    algorithm_types = [item.SegmentAlgorithmType for item in objects["seg"].SegmentSequence]
    assert algorithm_types == ["MANUAL", "SEMIAUTOMATIC", "MANUAL"]

    groups = objects["sr"].content.get_planar_roi_measurement_groups()
    for group, segment, number, region in zip(
        groups, objects["seg"].SegmentSequence, frame_numbers, regions, strict=True
    ):
        [source] = group.roi.ContentSequence
        assert source.referenced_sop_instance_uid == cine.SOPInstanceUID
        assert source.referenced_frame_numbers == [number]
        assert np.array_equal(group.roi.value[:-1], region.shape.points_xy)
        assert group.tracking_uid == segment.TrackingUID
    [negative_group] = objects["sr"].content.get_image_measurement_groups()
    assert negative_group.source_images[0].referenced_frame_numbers == [negative.frame_index + 1]
    assert list_values(negative_group) == [("Comment", "No stenosis marked", "simulated^")]
    stored_bytes = b"".join(p.read_bytes() for p in workspace.directory.rglob("*") if p.is_file())
    assert not any(identifier.encode() in stored_bytes for identifier in IDENTIFIERS)


def test_report_says_who_made_each_value(run, workspace, add_original):
    name = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"}
    [frame] = add_original(make_instance(2, **CALIBRATION, **name))
    occlusion = replace(
        GRADED_LESION, grade=Grade.P100, reader_percent=None, segment_author=Author.PERSON
    )
    stent = make_lesion(is_stent=True)
    annotate_frame(workspace, frame, GRADED_LESION, occlusion, stent, reader="Ж\\one")
    assert run("export-dicom", "originals", "originals", "--out", "out")[0] == 0

    report = read_objects("out")["report-person"]
    assert (report.PatientName, report.VerificationFlag) == ("Müller^Zoë", "UNVERIFIED")
    groups = report.content.get_planar_roi_measurement_groups()
    reader, device = "Ж one^", "angio-annotator"
    assert list_values(groups[0]) == [
        ("Lumen Diameter Stenosis", 80, reader),
        ("Lumen Diameter Stenosis", 60, device),
        ("Vessel lumen diameter", 1, device),
        ("Vessel lumen diameter", 2.5, device),
        ("Stenotic Lesion Length", 5, device),
        ("Comment", "SYNTAX segment 6 (proximal LAD)", device),
        ("Severity (attribute)", "70-89%", reader),
        ("Comment", "calcification: severe", reader),
    ]
    assert groups[0].get_measurements()[2].unit == codes.UCUM.Millimeter
    expected_types = [codes.SCT.Stenosis, codes.SCT.Occlusion, codes.SCT.Stent]
    assert [group.finding_type for group in groups] == expected_types
    assert [get_observer(group.finding_sites[0]) for group in groups[:2]] == [device, reader]
    assert groups[1].get_measurements() == []


def test_model_output_is_separate_automatic_and_unverified(run, workspace, add_original):
    add_original(make_instance(3, 1, pixels=get_phantom(1000).image))
    add_original(make_instance(3, 2))
    annotate_frame(workspace, *add_original(make_instance(3, 3)), make_lesion())
    [disputed] = add_original(make_instance(3, 4))
    annotate_frame(workspace, disputed, make_lesion(), reader="first")
    annotate_frame(workspace, disputed, reader="second")
    add_original(make_instance(4), split="val")
    make_instance(5).save_as("originals/unknown")

    code, output, errors = run("export-dicom", "originals", "--out", "out")
    assert code == 0
    assert (
        output == "Exported 2 segmentations and 2 structured reports, 2 of them model-labelled.\n"
    )
    for reason in ("disputed or withheld", "held out for blind reading", "not in this workspace"):
        assert f"{reason} (1)" in errors
    objects = read_objects("out")
    segmentation, report = objects["seg-001-model"], objects["report-model"]
    assert {item.SegmentAlgorithmType for item in segmentation.SegmentSequence} == {"AUTOMATIC"}
    assert segmentation.SeriesDescription == report.SeriesDescription
    assert "model-labelled, unverified" in report.SeriesDescription
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    assert "Person" not in str(report.content[0])
    group, *_ = report.content.get_planar_roi_measurement_groups()
    assert group.get_measurements()[1].unit.meaning == "pixels"
    [negative_group] = report.content.get_image_measurement_groups()
    assert list_values(negative_group) == [("Comment", "No stenosis detected", "angio-annotator")]

    assert run("export-dicom", "originals", "--out", "read", "--readers-only")[0] == 0
    assert set(read_objects("read")) == {"seg-001-person", "report-person"}


def test_objects_use_the_grid_of_an_original_with_oblong_pixels(run, workspace, add_original):
    [frame] = add_original(make_instance(6, PixelAspectRatio=[2, 1]))
    assert frame.size_hw == (128, 64)
    box, expected = Box(10, 40, 30, 80), Box(10, 20, 30, 40)
    regions = Region("6", box), Region("9a", Mask.from_array(box.to_mask(frame.size_hw)))
    annotate_frame(workspace, frame, *regions, task=Task.SEGMENTS)
    assert run("export-dicom", "originals", "--out", "out", "--task", "segments")[0] == 0
    objects = read_objects("out")
    segmentation, content = objects["seg-001-person"], objects["report-person"].content
    assert np.array_equal(segmentation.pixel_array, [expected.to_mask((64, 64))] * 2)
    [outline_group] = content.get_planar_roi_measurement_groups()
    assert np.array_equal(outline_group.roi.value[:-1], expected.to_polygon().points_xy)
    [mask_group] = content.get_volumetric_roi_measurement_groups()
    assert mask_group.referenced_segment.referenced_sop_instance_uid == segmentation.SOPInstanceUID
    assert mask_group.referenced_segment.referenced_segment_numbers == [2]


def test_frames_are_found_in_a_transcoded_and_shortened_copy(
    run, workspace, add_original, cine_frames
):
    frame = add_original(make_instance(7, pixels=cine_frames))[-1]
    annotate_frame(workspace, frame, make_lesion())
    copy = make_instance(7, 2, pixels=cine_frames[1:])
    copy.compress(uid.RLELossless, generate_instance_uid=False)
    copy.save_as("copy")
    assert run("export-dicom", "copy", "--out", "out")[0] == 0
    [groups] = read_objects("out")["seg-001-person"].PerFrameFunctionalGroupsSequence
    [reference] = groups.DerivationImageSequence[0].SourceImageSequence
    assert reference.ReferencedSOPInstanceUID == copy.SOPInstanceUID
    assert reference.ReferencedFrameNumber == frame.frame_index


@pytest.mark.parametrize(
    "sop_class",
    [
        uid.EnhancedXAImageStorage,
        uid.XRayRadiofluoroscopicImageStorage,
        uid.SecondaryCaptureImageStorage,
        uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    ],
)
def test_objects_are_valid_for_each_class_of_a_sparse_header(
    run, workspace, add_original, sop_class
):
    original = make_instance(11, SOPClassUID=sop_class, FrameOfReferenceUID="1.2.3")
    for keyword in ("PatientName", "PatientSex", "StudyDate", "StudyID", "PatientOrientation"):
        del original[keyword]
    annotate_frame(workspace, *add_original(original), make_lesion())
    assert run("export-dicom", "originals", "--out", "out")[0] == 0
    [reference] = read_objects("out")["seg-001-person"].SourceImageSequence
    assert reference.ReferencedSOPClassUID == sop_class


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --out DIR or --to URL"),
        (["--out", "https://user:secret@127.0.0.1"], "either --out DIR or --to URL"),
        (["--out", "workspace/results"], "inside a workspace"),
        (["--out", "link/results"], "inside a workspace"),
        (["--out", "originals"], "not an empty directory"),
        (["--out", "out", "--task", "lesion"], "is not one of stenosis"),
        (["--out", "out", "--readers-only"], "no original has stenosis results. Skipped: unread"),
    ],
)
def test_export_dicom_refuses_and_writes_nothing(run, workspace, add_original, arguments, message):
    add_original(make_instance(8))
    Path("link").symlink_to(workspace.directory / "images")
    paths = set(Path().rglob("*"))
    code, _, errors = run("export-dicom", "originals", *arguments)
    assert (code, message in errors) == (1, True)
    assert set(Path().rglob("*")) == paths


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "response is incomplete"),
        (
            {"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [0x122]}}]}},
            "failure reason 0122",
        ),
    ],
)
def test_an_object_that_the_pacs_does_not_confirm_is_an_error(
    run, workspace, add_original, orthanc, monkeypatch, body, message
):
    monkeypatch.setattr(server, "RETRY_DELAYS_S", ())
    annotate_frame(workspace, *add_original(make_instance(9)), make_lesion())
    with run_proxy(orthanc) as proxy:
        proxy.inject_fault = lambda *_: {"status": 202, "body": json.dumps(body).encode()}
        code, output, errors = run("export-dicom", "originals", "--to", proxy.url)
    assert (code, output) == (1, "Exported 0 segmentations and 0 structured reports.\n")
    assert message in errors


def test_the_sources_token_is_not_sent_to_another_destination(
    run, workspace, add_original, orthanc, monkeypatch
):
    monkeypatch.setenv("ANNOTATOR_PACS_TOKEN", "source")
    monkeypatch.setenv("ANNOTATOR_DESTINATION_TOKEN", "destination")
    orthanc.client.store_instances([instance := make_instance(10)])
    annotate_frame(workspace, *add_original(instance), make_lesion())
    with run_proxy(orthanc) as source, run_proxy(orthanc) as target:
        assert run("export-dicom", source.url, "--dates", "20240310", "--to", target.url)[0] == 0
    assert {header for _, _, header in source.requests} == {"Bearer source"}
    assert {header for _, _, header in target.requests} == {"Bearer destination"}
