"""The commands, as a user types them."""

import hashlib
import json
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from pycocotools.coco import COCO

from annotator.exporting.models import add_model, export_model
from annotator.formats import registry
from annotator.imaging.records import LabelledFrame, Split
from annotator.prediction.suggester import Suggester
from annotator.workspace import WorkspaceContext
from learners.angiography.unet.network import UNet
from learners.batches import BATCH_SIZE
from learners.errors import UserError
from learners.inference.runtime import OnnxRuntime
from learners.inference.weights import load_weights
from learners.regions import Region
from learners.registry import STARTER
from learners.tasks import SYNTAX_SEGMENTS, Task
from tests.support.dicom_cd import IDENTIFIERS, write_cd
from tests.support.factories import add_stills, get_phantom


@pytest.fixture
def image_directory(tmp_path):
    (directory := tmp_path / "images").mkdir()
    for seed, suffix in enumerate((".png", ".jpg", ".png")):
        cv2.imwrite(directory / f"{seed}{suffix}", get_phantom(seed).image)
    return directory


@pytest.fixture
def dataset_directory(tmp_path):
    frames = [
        LabelledFrame(
            f"{seed}.png",
            (512, 512),
            lambda seed=seed: get_phantom(seed).image,
            {Task.STENOSIS: tuple(Region(r.label, r.shape) for r in get_phantom(seed).stenoses)},
            Split.VALIDATION if seed > 3 else Split.TRAIN,
        )
        for seed in range(6)
    ]
    registry.export(frames, Task.STENOSIS, "coco", tmp_path / "labelled")
    return tmp_path / "labelled"


def test_cli_import_loads_no_heavy_package():
    script = "import sys, annotator.cli; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.split()
    assert "typer" in module_names
    assert not {"numpy", "torch", "sqlalchemy", "pydantic"} & set(module_names)


def test_add_reports_an_unreadable_file_and_adds_the_rest_once(run, image_directory):
    (image_directory / "cut.png").write_bytes((image_directory / "0.png").read_bytes()[:500])
    code, output, errors = run("add", image_directory)
    assert (code, output) == (1, "Added 3 frames and 0 readings.\n")
    assert "cut.png: the file is truncated" in errors
    assert run("add", image_directory)[1] == "Added 0 frames and 0 readings; 3 already there.\n"
    assert json.loads(run("status", "--json")[1])["frames"] == 3


def test_add_and_export_keep_labels_and_splits(run, dataset_directory):
    assert run("add", dataset_directory)[1] == "Added 6 frames and 6 readings.\n"
    assert run("add", dataset_directory)[1].startswith("Added 0 frames and 0 readings")
    assert run("export", "--format", "coco", "--out", "out")[0] == 0
    before, after = (
        COCO(f"{root}/val/annotations/val.json") for root in (dataset_directory, "out")
    )
    assert [a["segmentation"] for a in after.anns.values()] == [
        a["segmentation"] for a in before.anns.values()
    ]
    assert all("measurement" in annotation for annotation in after.anns.values())


def test_predict_needs_no_workspace_and_writes_scored_polygons(run, image_directory, tmp_path):
    assert (
        run("predict", image_directory, "--out", "predictions.json", "--overlay", "drawn")[0] == 0
    )
    result = COCO("predictions.json")
    assert len(result.imgs) == len(list((tmp_path / "drawn").iterdir())) == 3
    assert result.anns
    for annotation in result.anns.values():
        assert len(annotation["segmentation"][0]) <= 2 * 25
        assert 0 < annotation["score"] <= 1
        assert annotation["segment"] in SYNTAX_SEGMENTS
    assert not (tmp_path / "workspace").exists()


def test_predict_labels_segments_with_syntax_names(run, image_directory):
    run("predict", image_directory, "--task", "segments", "--out", "predictions.json")
    result = COCO("predictions.json")
    names = {result.cats[annotation["category_id"]]["name"] for annotation in result.anns.values()}
    assert len(names) > 2
    assert names <= set(SYNTAX_SEGMENTS)


def test_evaluate_reports_an_interval_and_draws_the_worst_frames(run, dataset_directory, tmp_path):
    metrics = json.loads(run("evaluate", dataset_directory, "--json", "--worst", "worst")[1])
    assert metrics["f1_interval"][0] < metrics["f1"] < metrics["f1_interval"][1]
    assert {"precision", "recall", "false_per_frame"} < metrics.keys()
    assert len(list((tmp_path / "worst").iterdir())) == metrics["frames"] == 6


@pytest.fixture
def _cache_network_outputs(monkeypatch):
    """Run the network once for each distinct input. The test must use a single model."""
    run_network, outputs = OnnxRuntime.__call__, {}

    def run_cached(runtime, batch):
        keys = [hashlib.sha256(sample.tobytes()).digest() for sample in batch]
        if not outputs.keys() >= set(keys):
            outputs.update(zip(keys, zip(*run_network(runtime, batch), strict=True), strict=True))
        return [np.stack(head) for head in zip(*map(outputs.get, keys), strict=True)]

    monkeypatch.setattr(OnnxRuntime, "__call__", run_cached)


@pytest.mark.usefixtures("_cache_network_outputs")
def test_evaluate_agrees_with_an_independent_scorer_on_arcade(run, shared_data):
    val = shared_data / "arcade" / "stenosis" / "val"
    run("predict", val / "images", "--out", "predictions.json")
    scorer = [sys.executable, shared_data.parent / "tools" / "arcade_score.py"]
    expected = json.loads(
        subprocess.check_output([*scorer, val / "annotations" / "val.json", "predictions.json"])
    )
    actual = json.loads(run("evaluate", val, "--json")[1])
    assert actual["f1"] == pytest.approx(expected["f1"], abs=0.002)
    assert actual["f1"] >= 0.41


def test_models_promote_and_rollback_override_the_gate(run, dataset_directory, stub_learner):
    run("add", dataset_directory)
    assert "stenosis-1 was not promoted" in run("train", "--learner", "stub_learner")[1]
    run("models", "promote", "stenosis-1")
    assert [
        line.split()[:2] for line in run("models", "list")[1].splitlines() if "-1 " in line
    ] == [["stenosis-1", "yes"]]
    assert run("models", "rollback")[1] == "stenosis-starter is now served\n"


def test_models_export_stores_settings_and_keeps_predictions(run, image_directory, tmp_path):
    run("models", "export", "--out", "model")
    metadata = {entry.key: entry.value for entry in onnx.load("model/model.onnx").metadata_props}
    assert "lesion_threshold" in json.loads(metadata["settings"])
    run("predict", image_directory, "--out", "a.json")
    run("predict", image_directory, "--out", "b.json", "--model", "model")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()


def test_models_add_is_idempotent_and_does_not_deploy(run, image_directory):
    run("models", "export", "--out", "model")
    name = run("models", "add", "model")[1].split()[-1]
    assert run("models", "add", "model")[1].split()[-1] == name
    shutil.rmtree("model")
    assert json.loads(run("status", "--json")[1])["tasks"]["stenosis"]["served"] != name
    assert run("models", "promote", name)[0] == 0
    assert run("predict", image_directory, "--out", "predictions.json")[0] == 0


def test_models_export_needs_a_directory_for_a_model_without_onnx(
    run, dataset_directory, stub_learner, tmp_path
):
    run("add", dataset_directory)
    run("train", "--learner", "stub_learner")
    assert "--out must name a" in run("models", "export", "stenosis-1", "--out", "a.onnx")[2]
    assert run("models", "export", "stenosis-1", "--out", "a")[0] == 0
    assert run("evaluate", dataset_directory, "--model", "a")[0] == 0


def test_workspace_reads_images_and_model_settings_of_the_first_release(workspace):
    [frame] = add_stills(workspace, [image := get_phantom(1).image])
    cv2.imwrite(workspace.get_image_path(frame.key), image)
    assert (workspace.read_frame(frame) == image).all()
    settings = workspace.models_directory / "unet-starter" / "settings.json"
    values = json.loads(settings.read_text())
    for newer_key in ("faint_threshold", "least_peak_area"):
        values.pop(newer_key, None)
    settings.write_text(json.dumps(values))
    assert Suggester(settings.parent, Task.STENOSIS).suggest([image]) != [()]


def test_suggester_predicts_a_long_list_in_batches():
    model, sizes = Suggester(STARTER, Task.STENOSIS), []
    model.predictor.predict = lambda batch, _: sizes.append(len(batch)) or batch
    images = [np.full((8, 8), index, np.uint8) for index in range(40)]
    assert [image[0, 0] for image in model.predict_unmeasured(images)] == list(range(40))
    assert max(sizes) == BATCH_SIZE


def test_models_compare_scores_both_on_the_same_frames(run, dataset_directory, stub_learner):
    run("add", dataset_directory)
    run("train", "--learner", "stub_learner")
    for arguments, frames in (((), 2), (("--on", dataset_directory), 2)):
        result = json.loads(
            run("models", "compare", "starter", "stenosis-1", "--json", *arguments)[1]
        )
        assert (result["model"]["frames"], result["against"]["f1"]) == (frames, 0)
        assert result["gain"] == result["model"]["f1"] > 0
        assert result["gain_interval"][0] < result["gain"] < result["gain_interval"][1]
    table = run("models", "compare", "stenosis-1")[1].splitlines()
    assert table[0].split() == ["stenosis-1", "stenosis-starter"]
    assert table[-1].split()[-1] == "0.0"


@pytest.mark.parametrize(
    ("name", "kept_fraction"),
    [
        *product(["model.onnx", "settings.json"], [None, 0, 0.5]),
        *product(["weights.safetensors"], [0, 0.5]),
    ],
)
def test_add_model_and_export_model_reject_a_damaged_model(tmp_path, name, kept_fraction):
    file = shutil.copytree(STARTER, tmp_path / "model") / name
    content = file.read_bytes()
    expected_message = f"{name} is missing or damaged"
    if kept_fraction is None:
        file.unlink()
    else:
        file.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(UserError, match=expected_message):
        add_model(WorkspaceContext(tmp_path / "workspace"), file.parent, Task.STENOSIS)
    with pytest.raises(UserError, match=expected_message):
        export_model(file.parent, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_load_weights_names_a_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"weights\.safetensors is missing or damaged"):
        load_weights(UNet(), tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("add nowhere", "no such file or directory"),
        ("add .", "no images, cines or volumes were found"),
        ("export --out out", "nothing to export"),
        ("train", "nothing to learn"),
        ("train --learner resnet", "is not one of those installed"),
        ("train --learner classifier", "is not one of those for stenosis"),
        ("train --weights yolov8n-seg", "does not take --weights"),
        ("models promote best", "no model is named 'best'"),
        ("models add nowhere", "no such directory"),
        ("models add .", "is not a model"),
        ("models compare starter", "there is no workspace"),
        ("predict . --out predictions.json --task ct-structures", "no ct-structures model"),
        ("predict . --out predictions.txt", "must name a .json file"),
        ("evaluate .", "holds no stenosis labels"),
        ("backup copy", "there is no workspace"),
        ("add", "name what to add"),
        ("add . --split later", "--split 'later' is not one of train, val, test"),
        ("add . --patient-pattern (", "is not valid"),
        ("add . --metadata nowhere.csv", "nowhere.csv: No such file"),
        ("add --images . --task vessels", "must be given together"),
        ("remove", "name what to remove"),
        ("remove --import 3", "there is no import 3"),
        ("remove --patient 7", "is not the id of a patient"),
        ("remove --frame 7", "is not the name of a frame"),
        ("resplit --split val", "--split needs the frames to move"),
        ("up --project 3", "give --label-studio, --project and ANNOTATOR_TOKEN"),
    ],
)
def test_user_error_is_printed_as_one_line(run, arguments, expected_message):
    if "no workspace" not in expected_message:
        WorkspaceContext(Path("workspace"))
    code, _, errors = run(*arguments.split())
    assert code == 1
    assert expected_message in errors
    assert "\n" not in errors


@pytest.mark.parametrize(
    ("settings_text", "expected_message"),
    [
        ("queue_sise = 3", "queue_sise: no such setting"),
        ("port = 'x'", "setting port"),
        ("port =", "annotator.toml"),
    ],
)
def test_status_names_an_invalid_setting(run, workspace, settings_text, expected_message):
    (workspace.directory / "annotator.toml").write_text(settings_text)
    assert expected_message in run("status")[2]


def test_add_stores_and_prints_no_identifier_of_a_cd(run, tmp_path):
    code, output, errors = run("add", write_cd(tmp_path / "cd"))
    files = [file for file in (tmp_path / "workspace").rglob("*") if file.is_file()]
    stored_bytes = (
        b"".join(bytes(file) + file.read_bytes() for file in files) + (output + errors).encode()
    )
    assert code == 0
    assert [word for word in IDENTIFIERS if word.lower().encode() in stored_bytes.lower()] == []
