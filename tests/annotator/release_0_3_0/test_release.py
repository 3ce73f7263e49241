"""A workspace, its outputs and the manual, exactly as version 0.3.0 wrote them."""

import json
import re
import shlex
import tarfile
from pathlib import Path

import numpy as np
import pytest
import typer
from sqlalchemy import select

from annotator.cli import app
from annotator.evaluation.lineage import list_models_trained_on
from annotator.imaging.images import read_grey_png
from annotator.store.tables import Annotation, Frame, Round
from annotator.workspace import WorkspaceContext
from tests.support.factories import fetch_rows

MANIFEST = "annotator-manifest.json"


@pytest.fixture(autouse=True)
def _extract_fixture(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("fixture.tar.xz")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_ok(run):
    def run_successfully(*arguments):
        code, output, errors = run(*arguments)
        assert not code, errors
        return output

    return run_successfully


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_contains(actual, expected, tolerance=0.0, path="$"):
    """Assert that the JSON value `actual` equals `expected`, apart from keys that were added."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), path
        for key, value in expected.items():
            assert_contains(actual[key], value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, tolerance, f"{path}[{index}]")
    else:
        assert actual == pytest.approx(expected, abs=tolerance), path


def list_files(directory):
    return sorted(path.relative_to(directory) for path in Path(directory).rglob("*.*"))


@pytest.mark.parametrize("task", ["stenosis", "vessels"])
def test_export_is_unchanged(run_ok, task):
    run_ok("export", "--task", task, "--out", "actual")
    expected_directory = Path("expected", task)
    assert list_files("actual") == list_files(expected_directory)
    for file in list_files("actual"):
        actual, expected = "actual" / file, expected_directory / file
        if file.suffix == ".png":
            assert np.array_equal(read_grey_png(actual), read_grey_png(expected))
        elif file.name == MANIFEST:
            assert_contains(read_json(actual), read_json(expected))
        elif file.suffix == ".json":
            parts = {
                key: read_json(expected)[key] for key in ("images", "annotations", "categories")
            }
            assert_contains(read_json(actual), parts)


def test_add_of_the_same_files_adds_nothing(run_ok):
    workspace = WorkspaceContext(Path("workspace"))
    queries = (
        select(Frame.key).order_by(Frame.id),
        select(Annotation.source).order_by(Annotation.id),
    )
    before = [fetch_rows(workspace, query) for query in queries]
    assert list(map(len, before)) == [13, 15]
    run_ok("add", "inputs")
    assert [fetch_rows(workspace, query) for query in queries] == before


def test_add_reads_an_export_with_its_manifest(run_ok):
    run_ok("add", "expected/stenosis", "--workspace", "other")
    run_ok("export", "--out", "actual", "--workspace", "other")
    actual, expected = (
        sorted(json.dumps([entry["split"], entry.get("regions")]) for entry in frames.values())
        for frames in (
            read_json(Path(d, MANIFEST))["frames"] for d in ("actual", "expected/stenosis")
        )
    )
    assert len(expected) == 12
    assert actual == expected


def test_predict_with_the_trained_model_is_unchanged(run_ok):
    run_ok("predict", "images", "--out", "actual.json")
    actual, expected = read_json("actual.json"), read_json("expected/predictions.json")
    assert_contains(actual["images"], expected["images"])
    # CPUs round differently, which can move an outline by a pixel.
    for key, tolerance in (("image_id", 0), ("score", 0.01), ("bbox", 1.5)):
        values = [[region[key] for region in coco["annotations"]] for coco in (actual, expected)]
        assert_contains(*values, tolerance)


def test_risk_predict_is_unchanged(run_ok):
    run_ok("risk", "predict", "patients.csv", "--out", "actual.json")
    assert_contains(read_json("actual.json"), read_json("expected/risk.json"), tolerance=0.002)


def test_train_continues_from_the_stored_model(run_ok):
    workspace = WorkspaceContext(Path("workspace"))
    [old_round] = fetch_rows(workspace, select(Round))
    assert old_round.promotion_decision.reason in run_ok("models", "list")
    run_ok("train", "--steps", 2)
    new_round = fetch_rows(workspace, select(Round).order_by(Round.id))[-1]
    assert new_round.parent == "stenosis-1"
    # Weights that failed to load would score 0; two steps change loaded ones little.
    assert (
        new_round.promotion_decision.candidate.value
        > 0.5 * new_round.promotion_decision.served.value
        > 0
    )
    frames = fetch_rows(workspace, select(Frame).order_by(Frame.id))
    held_out = [frame for frame in frames if not frame.is_trainable]
    assert list_models_trained_on(workspace, frames) == ["stenosis-1", "stenosis-2"]
    assert list_models_trained_on(workspace, held_out) == []


def read_manual():
    return "\n".join(page.read_text() for page in sorted(Path("manual").glob("*.md")))


def test_manual_python_examples_run_unchanged(capsys):
    examples = re.findall(r"```python\n(.*?)```", read_manual(), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example, {})
        assert capsys.readouterr().out


def test_manual_commands_parse():
    manual = read_manual().replace("\\\n", "")
    lines = re.findall(r"^(?:\w+=\S+ )?(?:\.venv/bin/)?annotator (.*)", manual, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        command, arguments = typer.main.get_command(app), shlex.split(line)
        while arguments and arguments[0] in getattr(command, "commands", ()):
            command = command.commands[arguments.pop(0)]
        assert not arguments or not hasattr(command, "commands"), line
        command.make_context("annotator", arguments)
