"""`report` and `trace`, with the starter model on synthetic DICOM files."""

import csv
import shutil
from base64 import b64decode
from pathlib import Path
from re import findall

import cv2
import numpy as np
import pytest
from sqlalchemy import select, update

import annotator
from annotator.api.report import IGNORED_ANNOTATIONS_NOTE
from annotator.imaging.dicomweb.source import PacsSource
from annotator.imaging.records import Split
from annotator.store.tables import Frame, Series
from learners.regions import Author, Grade, Region
from tests.support.dicom_cd import IDENTIFIERS
from tests.support.factories import annotate_frame, fetch_rows, get_phantom
from tests.support.orthanc import PASSWORD, USER, Orthanc
from tests.support.pacs_studies import PATIENT_ID, make_instance
from tests.support.text import draw_text

PHANTOM = get_phantom(1, lesions=1)
BLANK = np.full((128, 128), 128, np.uint8)
CINE = np.stack([np.roll(PHANTOM.image, 2 * index, axis=1) for index in range(3)])
# The follow-up comes first, and its second series after the baseline.
INSTANCES = [
    make_instance(25, 1, CINE, PatientID=PATIENT_ID, PositionerPrimaryAngle=-30),
    make_instance(4, 1, BLANK, PatientID=PATIENT_ID),
    make_instance(25, 2, BLANK + 1, PatientID=PATIENT_ID),
]


@pytest.fixture
def input_directory(tmp_path):
    (directory := tmp_path / "in").mkdir()
    for index, instance in enumerate(INSTANCES):
        instance.save_as(directory / f"IM{index}", enforce_file_format=True)
    return directory


@pytest.fixture
def blank_file(input_directory):
    return input_directory / "IM1"


def read_cells(path, columns):
    with Path(path).open(encoding="utf-8-sig") as file:
        return [tuple(row[name] for name in columns.split()) for row in csv.DictReader(file)]


def test_report_of_files_orders_visits_and_names_nobody(run, input_directory):
    shutil.copy(input_directory / "IM0", input_directory / "copy")
    (input_directory / "cut.dcm").write_bytes((input_directory / "IM0").read_bytes()[:2000])
    code, output, errors = run("report", "in", "--out", "out")
    assert (code, output, "cut.dcm: " in errors) == (
        1,
        "Wrote 1 lesion of 2 studies to out\n",
        True,
    )
    assert not Path("workspace").exists()
    columns = "visit days_from_baseline conclusion series_count labelled_by"
    assert read_cells("out/patients.csv", columns) == [
        ("1", "0", "incomplete", "1", "model"),
        ("2", "21", "obstructive", "2", "model"),
    ]
    [(percent, *cells)] = read_cells("out/lesions.csv", "percent_stenosis view frame_count")
    assert float(percent) == pytest.approx(PHANTOM.stenoses[0].measurement.percent, abs=10)
    assert cells == ["RAO 30", "3"]
    pages = [page for (page,) in read_cells("out/patients.csv", "page")]
    assert {path.name for path in Path("out").iterdir()} == {*pages, "lesions.csv", "patients.csv"}
    text = "".join(path.name + path.read_text() for path in Path("out").iterdir())
    assert not [secret for secret in (*IDENTIFIERS, "202403", "2024-03") if secret in text]
    [pseudonyms] = read_cells("out/lesions.csv", "patient study series")
    assert run("trace", "in/IM0")[1].split()[-3:] == [*pseudonyms]


def test_report_of_a_workspace_equals_that_of_its_files_until_a_reader_reads(run, input_directory):
    run("add", "in")
    assert run("report", "in", "--out", "files")[0] == run("report", "--out", "unread")[0] == 0
    for name in ("lesions.csv", "patients.csv"):
        assert Path("unread", name).read_text() == Path("files", name).read_text()
    context = annotator.Workspace().context
    [frame] = fetch_rows(context, select(Frame).join(Series).where(Series.frame_count == 3))
    fields = {"grade": Grade.P90_98, "reader_percent": 95, "segment_author": Author.PERSON}
    annotate_frame(
        context, frame, Region("stenosis", PHANTOM.stenoses[0].shape, segment="9", **fields)
    )
    run("report", "--out", "read")
    columns = "artery percent_stenosis labelled_by percent_by score"
    assert read_cells("read/lesions.csv", columns) == [("LAD", "95", "person", "person", "")]
    [pseudonyms] = read_cells("read/lesions.csv", "patient study series")
    assert run("trace", "in/IM0")[1].split()[-3:] == [*pseudonyms]
    annotate_frame(context, frame, reader="second simulated")
    assert run("report", "--out", "disputed")[1].startswith("Wrote 0 lesions")
    assert read_cells("disputed/patients.csv", "quality")[1] == ("readers disagree",)


@pytest.mark.parametrize("split", [Split.VALIDATION, Split.TEST])
def test_report_shows_no_model_output_for_an_unread_held_out_run(run, input_directory, split):
    run("add", "in/IM0", "--split", split)
    assert run("report", "--out", "unread")[1].startswith("Wrote 0 lesions")
    assert read_cells("unread/patients.csv", "conclusion quality labelled_by") == [
        ("incomplete", "awaits blind reading", "")
    ]
    context = annotator.Workspace().context
    [frame] = fetch_rows(context, select(Frame))
    annotate_frame(context, frame, Region("stenosis", PHANTOM.stenoses[0].shape))
    run("report", "--out", "read")
    assert read_cells("read/patients.csv", "conclusion labelled_by") == [("obstructive", "person")]


def test_only_a_report_of_readings_can_be_signed(run, blank_file):
    run("add", blank_file)
    context = annotator.Workspace().context
    assert IGNORED_ANNOTATIONS_NOTE not in annotator.write_report("unread", blank_file).notes
    annotate_frame(context, *fetch_rows(context, select(Frame)))
    by_model, by_reader = (
        annotator.write_report("model", blank_file),
        annotator.write_report("read"),
    )
    reports = by_model, by_reader
    assert [IGNORED_ANNOTATIONS_NOTE in report.notes for report in reports] == [True, False]
    assert ["Signature" in report.pages[0].read_text() for report in reports] == [False, True]


def test_add_shifts_each_patients_study_day_differently(run):
    for number in range(3):
        instance = make_instance(4, number, PatientID=f"PX{number}")
        instance.save_as(f"IM{number}", enforce_file_format=True)
    run("add", "IM0", "IM1", "IM2")
    days = fetch_rows(annotator.Workspace().context, select(Series.shifted_study_day))
    assert len(set(days) - {None}) == 3


def test_report_keeps_a_subject_code_as_text(run, blank_file):
    Path("subjects.csv").write_text(f"patient_id,subject\n{PATIENT_ID},=A1<b>/CON\n")
    assert run("report", blank_file, "--out", "out", "--subjects", "subjects.csv")[0] == 0
    [(patient, page)] = read_cells("out/patients.csv", "patient page")
    assert (patient, page.startswith("A1-b-CON_visit1_")) == ("'=A1<b>/CON", True)
    assert "=A1&lt;b&gt;/CON" in Path("out", page).read_text()
    assert read_cells("out/lesions.csv", "patient") == []


@pytest.mark.parametrize("is_unscanned_workspace", [False, True])
def test_report_blanks_burned_in_text(run, is_unscanned_workspace):
    image, _ = draw_text(PHANTOM.image // 2)
    cv2.imwrite("1.png", image)
    if is_unscanned_workspace:
        run("add", "1.png")
        context = annotator.Workspace().context
        context.write_image(fetch_rows(context, select(Frame))[0].key, image)
        with context.sessions.begin() as session:
            session.execute(update(Frame).values(is_deidentified=None))
    [page] = annotator.write_report("out", None if is_unscanned_workspace else "1.png").pages
    jpegs = findall(r'data:image/jpeg;base64,([^"]+)', page.read_text())
    images = [cv2.imdecode(np.frombuffer(b64decode(text), np.uint8), 1) for text in jpegs]
    # The ring around a lesion has little blue, and the text is white.
    assert max(each[..., 0].max() for each in images) < 150


def test_report_withholds_a_file_whose_declared_text_is_not_found(run):
    make_instance(4, 1, BLANK, BurnedInAnnotation="YES").save_as("IM", enforce_file_format=True)
    code, _, errors = run("report", "IM", "--out", "out")
    assert (code, "--allow-burned-in" in errors, Path("out").exists()) == (1, True, False)
    assert run("report", "IM", "--out", "out", "--allow-burned-in")[0] == 0


def test_report_of_a_pacs_equals_that_of_its_files(run, blank_file, tmp_path):
    (directory := tmp_path / "orthanc").mkdir()
    with Orthanc(directory) as orthanc:
        orthanc.client.store_instances(INSTANCES[1:])
        source = PacsSource(orthanc.url, dates="2024-03-04", user=USER, password=PASSWORD)
        report = annotator.write_report("pacs", source)
    expected = annotator.write_report("files", blank_file).read_patients()
    assert len(expected) == 1
    assert report.read_patients().equals(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out out", "is no workspace"),
        ("in --out in", "not an empty directory"),
        ("missing --out out", "no such file"),
        ("in --out out --subjects missing.csv", "missing.csv"),
        ("in --out out --workspace missing", "no workspace"),
        ("in --out out --catheter-french 60", "not from 3 to 10"),
    ],
)
def test_report_rejects_bad_arguments_and_writes_nothing(run, input_directory, arguments, message):
    code, _, errors = run("report", *arguments.split())
    assert (code, message in errors, Path("out").exists()) == (1, True, False)
    assert len(list(input_directory.iterdir())) == len(INSTANCES)
