import csv

from annotator.formats.registry import export
from annotator.imaging.records import Acquisition
from learners.regions import Author, Grade, Measurement, Region
from learners.shapes import Box
from learners.tasks import Task


def test_write_escapes_formulas_and_has_millimetres_only_if_calibrated(make_frame, tmp_path):
    region = Region("stenosis", Box(10, 10, 30, 40), measurement=Measurement(2, 8, 20))
    frames = [
        make_frame("=1+1.png", region, acquisition=Acquisition(-30, mm_per_px=0.25)),
        make_frame("b,c.png", region, model_labelled=True),
        make_frame("empty.png"),
    ]
    export(frames, Task.STENOSIS, "csv", tmp_path)
    rows = csv.DictReader((tmp_path / "lesions.csv").read_text("utf-8-sig").splitlines())
    columns = ("frame", "labelled_by", "percent_stenosis", "length_mm", "primary_angle_deg")
    assert [[row[column] for column in columns] for row in rows] == [
        ["'=1+1.png", "person", "75", "5", "-30"],
        ["b,c.png", "model", "75", "", ""],
        ["empty.png", "person", "", "", ""],
    ]


def test_write_records_negatives_mild_lesions_and_authors(make_frame, tmp_path):
    box = Box(10, 10, 30, 40)
    underestimated = Region("stenosis", box, measurement=Measurement(7.8, 10, 20), segment="6")
    mild = Region("stenosis", box, grade=Grade.P20_50, segment="7", segment_author=Author.PERSON)
    frames = [make_frame("a.png", underestimated, mild), make_frame("b.png")]
    export(frames, Task.STENOSIS, "csv", tmp_path)
    rows = csv.DictReader((tmp_path / "lesions.csv").read_text("utf-8-sig").splitlines())
    columns = ("label", "is_normal", "is_mild", "grade", "grade_by", "segment_by", "measured_by")
    assert [[row[column] for column in columns] for row in rows] == [
        ["stenosis", "false", "false", "", "", "model", "model"],
        ["stenosis", "false", "true", "p20_50", "person", "person", ""],
        ["", "true", "false", "", "", "", ""],
    ]
