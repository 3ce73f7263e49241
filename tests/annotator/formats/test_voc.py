import os

import numpy as np
import pytest

from annotator.imaging.records import Split
from learners.regions import Region
from learners.shapes import Box
from learners.tasks import Task

XML = """<annotation><filename>old.png</filename><object><name> Stenosis </name>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30.5</xmax><ymax>40</ymax></bndbox>
</object></annotation>"""
EXPECTED_LABELS = {Task.STENOSIS: (Region("stenosis", Box(1, 2, 30.5, 40)),)}


@pytest.mark.parametrize(
    "content",
    [
        XML.encode("utf-8-sig"),
        XML.encode("utf-16"),
        XML.replace("object>", "Object>"),
        XML.replace("<annotation>", '<annotation xmlns="urn:voc">'),
    ],
)
def test_find_accepts_encoding_case_and_namespace_variants(write_file, find_datasets, content):
    write_file("a.png")
    (dataset,) = find_datasets(write_file("a.xml", content))
    assert [(frame.labels, frame.attribution) for frame in dataset.frames] == [
        (EXPECTED_LABELS, None)
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not valid XML"),
        (XML[:-30], "line 2"),
        (XML.replace("<ymin>2</ymin>", ""), "object 1: bndbox has no ymin"),
        (XML.replace("30.5", "30,5"), "object 1: '30,5' is not a number"),
        ('<!DOCTYPE annotation [<!ENTITY a "b">]>' + XML, "entities"),
    ],
)
def test_find_reports_an_invalid_file_and_withholds_its_frame(
    write_file, find_datasets, tmp_path, content, cause
):
    image = write_file("a.png")
    write_file("a.xml", content)
    (dataset,) = find_datasets(tmp_path)
    assert [(error.name, cause in error.cause) for error in dataset.errors] == [("a.xml", True)]
    assert (dataset.frames, image in dataset.files) == ([], True)


def test_find_takes_the_split_from_image_sets(write_file, find_datasets, tmp_path):
    write_file("JPEGImages/a.jpg")
    write_file("Annotations/a.xml", XML)
    write_file("ImageSets/Main/test.txt", "a\r\n")
    (dataset,) = find_datasets(tmp_path)
    assert [frame.split for frame in dataset.frames] == [Split.TEST]


def test_find_reads_the_danilov_sample_as_one_attributed_series(shared_data, find_datasets):
    (dataset,) = find_datasets(shared_data / "danilov")
    assert (len(dataset.frames), dataset.errors) == (6, [])
    assert {frame.series for frame in dataset.frames} == {"14_002_5"}
    assert "Danilov" in dataset.frames[0].attribution
    assert dataset.frames[0].labels[Task.STENOSIS] == (Region("stenosis", Box(178, 147, 206, 167)),)


def make_object(corners, extra=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, corners, strict=True))
    return f"<object><name>stenosis</name><bndbox>{box}</bndbox>{extra}</object>"


LABEL_STUDIO = "<owner><name>Label Studio</name></owner>"
ROTATION = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
ROTATED_BOX = "<robndbox><cx>20</cx><cy>30</cy><w>20</w><h>4</h><angle>1.570796</angle></robndbox>"
POINTS = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in ((1, 2), (9, 2), (9, 8)))


@pytest.mark.parametrize(
    ("content", "expected_bounds"),
    [
        (make_object([1, 1, 100, 80]), (0, 0, 100, 80)),
        (make_object([5, 7, 5, 7]), (4, 6, 5, 7)),
        (make_object([0, 7, 9, 9]), (0, 7, 9, 9)),
        (make_object([5.0, 7.0, 9.0, 9.0]), (5, 7, 9, 9)),
        ("<model_labelled>0</model_labelled>" + make_object([5, 7, 9, 9]), (5, 7, 9, 9)),
        (LABEL_STUDIO + make_object([5, 7, 9, 9]), (5, 7, 9, 9)),
        (make_object([10.0, 28.0, 30.0, 32.0], ROTATION), (18, 20, 22, 40)),
        (f"<object><name>stenosis</name>{ROTATED_BOX}</object>", (18, 20, 22, 40)),
        (f"<object><name>stenosis</name><polygon>{POINTS}</polygon></object>", (1, 2, 9, 8)),
    ],
    ids=[
        "whole",
        "one pixel",
        "zero",
        "CVAT",
        "0.3.0",
        "Label Studio",
        "CVAT rotated",
        "roLabelImg",
        "LabelMe",
    ],
)
def test_find_applies_the_corner_convention_of_each_tool(
    write_file, find_datasets, content, expected_bounds
):
    (dataset,) = find_datasets(
        write_file("a.png"), write_file("a.xml", f"<annotation>{content}</annotation>")
    )
    (region,) = dataset.frames[0].labels[Task.STENOSIS]
    assert region.shape.geometry().bounds == pytest.approx(expected_bounds, abs=1e-4)


def test_find_replaces_invalid_utf8_in_a_file_name(write_file, find_datasets):
    image = write_file("a.png")
    stem = os.fsdecode(b"art\xe8re")
    (dataset,) = find_datasets(image.rename(image.with_stem(stem)), write_file(f"{stem}.xml", XML))
    assert dataset.frames[0].name == "art\ufffdre.png"


@pytest.mark.parametrize("marker", ["<segmented>1</segmented>", LABEL_STUDIO])
def test_find_does_not_read_a_file_with_omitted_shapes_as_a_negative(
    write_file, find_datasets, tmp_path, marker
):
    write_file("JPEGImages/a.png")
    write_file("Annotations/a.xml", XML)
    image = write_file("JPEGImages/b.png")
    write_file("Annotations/b.xml", f"<annotation>{marker}</annotation>")
    (dataset,) = find_datasets(tmp_path)
    assert ([frame.name for frame in dataset.frames], image in dataset.files) == (["a.png"], False)
    mask = np.pad(np.ones((10, 10), np.uint8), ((35, 35), (45, 45)))
    write_file("SegmentationClass/b.png", mask)
    write_file("SegmentationObject/b.png", mask)
    datasets = find_datasets(tmp_path)
    frames = [frame for dataset in datasets for frame in dataset.frames]
    assert [(frame.name, len(frame.labels[Task.STENOSIS])) for frame in frames] == [
        ("a.png", 1),
        ("b.png", 1),
    ]
    assert set(tmp_path.rglob("*.png")) <= {path for dataset in datasets for path in dataset.files}
