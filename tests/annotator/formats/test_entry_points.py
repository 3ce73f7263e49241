"""Formats that another package registers, tested with the example in docs/formats.md."""

import re
import sys
from pathlib import Path

import pytest

from annotator.formats.registry import export, load_formats
from annotator.imaging.records import Split
from learners.errors import UserError
from learners.regions import Region
from learners.shapes import Box
from learners.tasks import Task

MANUAL = Path(__file__).parents[3] / "docs/formats.md"
[EXAMPLE_MODULE] = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
STENOSIS = Region("stenosis", Box(10, 20, 30, 45))


@pytest.fixture
def install_format(write_file, monkeypatch, tmp_path):
    """Return a function that installs a distribution with one module and one entry point."""

    def install(entry_point="corners = my_format", source=EXAMPLE_MODULE):
        dist_info = "site-packages/my_format-1.0.dist-info"
        write_file(f"{dist_info}/METADATA", "Metadata-Version: 2.1\nName: my-format\nVersion: 1.0")
        write_file(f"{dist_info}/entry_points.txt", f"[annotator.formats]\n{entry_point}\n")
        write_file("site-packages/my_format.py", source)
        monkeypatch.syspath_prepend(tmp_path / "site-packages")

    yield install
    sys.modules.pop("my_format", None)


def test_installed_format_round_trips(install_format, make_frame, find_datasets, tmp_path):
    install_format()
    frames = [make_frame("a.png", STENOSIS, split=Split.TEST, patient="p1"), make_frame("b.png")]
    export(frames, Task.STENOSIS, "corners", tmp_path / "out")
    assert (tmp_path / "out/a.corners.txt").read_text() == "stenosis 10 20 30 45\n"
    [dataset] = find_datasets(tmp_path / "out")
    assert (dataset.format, dataset.errors) == ("corners", [])
    assert [(frame.labels, frame.split, frame.patient) for frame in dataset.frames] == [
        (frame.labels, frame.split, frame.patient) for frame in frames
    ]


def test_installed_format_claims_its_files_before_builtin_formats(
    install_format, write_file, find_datasets
):
    files = write_file("a.png"), write_file("a.corners.txt", "stenosis 10 20 30 45")
    assert [dataset.format for dataset in find_datasets(*files)] == ["unknown"]
    install_format()
    [dataset] = find_datasets(*files)
    assert [frame.labels for frame in dataset.frames] == [{Task.STENOSIS: (STENOSIS,)}]


def test_installed_format_withholds_the_image_of_an_invalid_file(
    install_format, write_file, find_datasets
):
    install_format()
    [dataset] = find_datasets(write_file("a.png"), write_file("a.corners.txt", "stent 1 2 30 45"))
    assert (dataset.frames, dataset.withheld_count) == ([], 1)
    assert "'stent'" in dataset.errors[0].cause


def test_export_rejects_an_installed_format_without_write(install_format, make_frame, tmp_path):
    install_format(source="def find(file_index): return []")
    with pytest.raises(UserError, match="format 'corners' is not one of coco"):
        export([make_frame("a.png")], Task.STENOSIS, "corners", tmp_path / "out")


@pytest.mark.parametrize(
    ("entry_point", "cause"),
    [
        ("COCO = my_format", "COCO = 'my_format' has the name of another format"),
        ("corners = my_missing_format", "'my_missing_format' is not an importable module"),
        ("corners = my_format:write", "'my_format:write' is not an importable module"),
        ("corners = my_format", "defines neither find nor write"),
    ],
)
def test_load_formats_rejects_an_invalid_entry_point(install_format, entry_point, cause):
    install_format(entry_point, source="")
    with pytest.raises(UserError, match=cause):
        load_formats()
