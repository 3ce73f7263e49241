from dataclasses import replace

import cv2
import numpy as np
import pytest

from annotator.imaging.records import Acquisition
from annotator.reports.lesions.merging import merge_series
from annotator.reports.lesions.studies import StudyLabel
from annotator.reports.lesions.tables import build_lesion_rows
from learners.regions import Author, Grade, Measurement, Region
from tests.support.factories import get_phantom, make_lesion
from tests.support.report_factories import STUDY, analyze_frames

PHANTOM = get_phantom(1, lesions=1)
[STENOSIS] = PHANTOM.stenoses
MEASURED_60 = make_lesion(measurement=Measurement(4, 10, 30))


def list_rows(findings):
    return list(build_lesion_rows(StudyLabel(STUDY, "S1"), merge_series([findings])))


def get_cells(findings, columns):
    [row] = list_rows(findings)
    return tuple(row.get(column) for column in columns.split())


def test_analyzer_measures_a_predicted_lesion_in_millimetres():
    predicted = [Region("stenosis", STENOSIS.shape, 0.9, segment="2")]
    [row] = list_rows(analyze_frames([PHANTOM.image], predicted, Acquisition(-30, 20, 15, 0.25)))
    truth = STENOSIS.measurement
    assert row["percent_stenosis"] == pytest.approx(truth.percent, abs=10)
    assert row["reference_diameter_mm"] == pytest.approx(truth.reference_diameter_px / 4, rel=0.15)
    assert (row["view"], row["calibration"]) == ("RAO 30, CRA 20", "header")
    assert (row["labelled_by"], row["percent_by"], row["quality"]) == (
        *("model", "model"),
        "single frame",
    )


@pytest.mark.parametrize(
    ("has_catheter", "french", "mm_per_px", "expected"),
    [
        (True, 6, None, (pytest.approx(2.5, rel=0.08), "catheter")),
        (True, 6, 0.4, (4.0, "header")),
        (True, None, None, (None, None)),
        (False, 6, None, (None, None)),
    ],
)
def test_analyzer_calibrates_by_the_catheter_only_without_a_header(
    has_catheter, french, mm_per_px, expected
):
    # A tube of 8 pixels from the top of the frame: at 6 French, a pixel is 0.25 mm.
    path_lengths = 2 * np.sqrt(np.maximum(16 - (np.arange(512) - 200.25) ** 2, 0))
    image = cv2.GaussianBlur(np.tile(140 * np.exp(-0.05 * path_lengths), (512, 1)), (0, 0), 0.9)
    image = image if has_catheter else np.full_like(image, 140)
    image += np.random.default_rng(0).normal(0, 2, image.shape)
    findings = analyze_frames(
        [image.astype(np.uint8)],
        acquisition=Acquisition(mm_per_px=mm_per_px),
        catheter_french=french,
        stenoses={0: (MEASURED_60,)},
    )
    assert get_cells(findings, "reference_diameter_mm calibration") == expected


def test_analyzer_renames_a_lesion_of_the_tree_that_was_not_injected():
    findings = analyze_frames([PHANTOM.image], [make_lesion(score=0.9, segment="7")])
    assert get_cells(findings, "artery segment") == ("RCA", "1")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (60, "model", 60, "true", "single frame")),
        ({"grade": Grade.P50_70}, (60, "model", 60, "true", "single frame")),
        ({"grade": Grade.P70_90, "reader_percent": 75}, (75, "person", 75, "true", "ok")),
        ({"grade": Grade.P90_98}, (None, None, 98, "true", "measurement disagrees with reader")),
        ({"grade": Grade.P20_50}, (None, None, 49, "false", "measurement disagrees with reader")),
        ({"grade": Grade.P100}, (100, "person", 100, "true", "ok")),
        ({"is_stent": True}, (None, None, None, "false", "ok")),
        (
            {"measurement": Measurement(7, 10, 30)},
            (30, "model", 30, "true", "single frame; measurement disagrees with reader"),
        ),
    ],
)
def test_analyzer_never_gives_a_measurement_as_the_readers(changes, expected):
    findings = analyze_frames([PHANTOM.image], stenoses={0: (replace(MEASURED_60, **changes),)})
    assert get_cells(findings, "labelled_by segment segment_by") == ("person", "1", "model")
    columns = "percent_stenosis percent_by percent_max is_obstructive quality"
    assert get_cells(findings, columns) == expected


def test_analyzer_links_a_readers_lesion_over_frames():
    frames = [np.roll(PHANTOM.image, 3 * index, axis=1) for index in range(5)]
    named = Region("stenosis", STENOSIS.shape, segment="3", segment_author=Author.PERSON)
    moved_shape = STENOSIS.shape.warp(np.array([[1, 0, 12], [0, 1, 0], [0, 0, 1]]), (512, 512))
    graded = Region("stenosis", moved_shape, grade=Grade.P70_90, reader_percent=85)
    findings = analyze_frames(frames, stenoses={0: (named,), 4: (graded,)})
    columns = "segment segment_by percent_stenosis frame_count frame_index"
    assert get_cells(findings, columns) == ("3", "person", 85, 2, 4)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"stenoses": {0: ()}}, "person"),
        ({"is_disputed": True}, None),
        ({"is_withheld": True}, None),
    ],
)
def test_analyzer_drops_the_models_lesions_once_a_reader_has_read(fields, expected):
    findings = analyze_frames([PHANTOM.image], [make_lesion(score=0.9)], **fields)
    assert (findings.lesions, findings.labelled_by) == ((), expected)
