import csv
import json
from pathlib import Path

import pytest

import annotator
from annotator.evaluation.frames import read_labelled_frames
from annotator.evaluation.public_frames import (
    find_public_training_frames,
    write_public_frame_hashes,
)
from annotator.formats import registry
from annotator.imaging.records import Acquisition, LabelledFrame, Split
from annotator.training.promotion import find_promotion_obstacle
from learners.regions import Grade, Region
from learners.registry import STARTER
from learners.shapes import Mask
from learners.tasks import VESSEL, Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    make_lesion,
)

TRUTH_PATH = Path("data/val/annotations/val.json")


@pytest.fixture
def dataset(run):
    """Two frames for each of two patients. Frame 0 is healthy, and the others have one lesion."""
    frames = [
        LabelledFrame(
            f"{seed}.png",
            (64, 64),
            draw_texture(seed).copy,
            {Task.STENOSIS: (make_lesion(grade=Grade.P99 if seed == 3 else None),) * (seed > 0)},
            Split.VALIDATION,
            patient=f"Smith {seed // 2}",
            acquisition=Acquisition(-30, 25 * (seed % 2)),
        )
        for seed in range(4)
    ]
    registry.export(frames, Task.STENOSIS, "coco", Path("data"))
    return Path("data")


def build_results():
    """Return COCO results: a false box on frame 0, and true ones on frames 1 and 2."""
    return [
        {"image_id": image_id, "category_id": 26, "bbox": [10, 10, 20, 20], "score": score}
        for image_id, score in ((1, 0.3), (2, 0.9), (3, 0.8))
    ]


def write_json(content, name="other.json"):
    Path(name).write_text(json.dumps(content))
    return name


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_report_has_the_rows_curves_groups_and_worst_frames(run, dataset):
    Path("sites.csv").write_text("file,site\n0.png,=A\n1.png,=A\n2.png,<b>B\n3.png,<b>B\n")
    arguments = "--predictions", write_json(build_results()), "--metadata", "sites.csv"
    assert run("evaluate", dataset, *arguments, "--report", "out")[0] == 0
    columns = "frame", "site", "view", "f1"
    assert [[row[column] for column in columns] for row in read_rows("out/frames.csv")] == [
        ["0.png", "'=A", "RAO", "0.0"],
        ["1.png", "'=A", "RAO cranial", "1.0"],
        ["2.png", "<b>B", "RAO", "1.0"],
        ["3.png", "<b>B", "RAO cranial", "0.0"],
    ]
    assert [(row["recall"], row["false_per_frame"]) for row in read_rows("out/patients.csv")] == [
        ("1.0", "0.5"),
        ("0.5", "0.0"),
    ]
    page = Path("out/report.html").read_text()
    for text in ("Evaluation of other.json", "&lt;b&gt;B", "<td>99%</td>", "was trained on these"):
        assert text in page
    assert (page.count("image/svg+xml"), page.count("image/jpeg")) == (3, 2)
    assert not any("smith" in path.read_text().lower() for path in Path("out").iterdir())
    assert "not an empty directory" in run("evaluate", dataset, *arguments, "--report", "out")[2]


def test_predictions_of_a_model_score_like_the_model(run, dataset, workspace, stub_learner):
    add_labelled_frame(workspace, draw_texture(9), Split.TRAIN, (make_lesion(),))
    run("train", "--learner", "stub_learner", "--weights", 14)
    run("predict", dataset / "val/images", "--model", "stenosis-1", "--out", "own.json")
    study = annotator.Workspace()
    by_model = study.evaluate(dataset, model="stenosis-1")
    assert study.evaluate(dataset, predictions="own.json").metrics == by_model.metrics
    assert (by_model.model_name, by_model.notes, by_model.metrics["f1"]) == ("stenosis-1", [], 0.6)


def test_predictions_under_min_score_and_of_one_generic_category(dataset):
    document = json.loads(TRUTH_PATH.read_text())
    document |= {"categories": [{"id": 26, "name": "object"}], "annotations": build_results()}
    result = annotator.Workspace().evaluate(
        dataset, predictions=write_json(document), min_score=0.5
    )
    assert (result.metrics["precision"], result.metrics["f1"]) == (1, 0.75)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"images": [{"id": 1, "file_name": "x.png"}]}, "none of its images has the name"),
        ({"images": [{"id": 1, "file_name": "0.jpg", "width": 32}]}, "the frame is 64 x 64"),
        ({"images": [{"id": id_, "file_name": "0.png"} for id_ in (1, 2)]}, "several images"),
        ({"images": [{"id": 1, "file_name": "0.png"}]}, "no image has the id 2"),
        ({"categories": [{"id": 26, "name": "vessel"}]}, "only the categories vessel"),
        ({"annotations": [{"image_id": 1, "category_id": 26}]}, "neither a segmentation"),
        ({"images": 3}, "images"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(run, dataset, changes, expected_message):
    document = json.loads(TRUTH_PATH.read_text()) | {"annotations": build_results()} | changes
    arguments = "--predictions", write_json(document), "--report", "out"
    code, _, errors = run("evaluate", dataset, *arguments)
    assert (code, Path("out").exists()) == (1, False)
    assert expected_message in errors


def test_evaluate_leaves_out_the_public_training_patients_of_the_starters_descendant(
    run, dataset, workspace
):
    starter_directory = workspace.models_directory / "unet-starter"
    write_public_frame_hashes([draw_texture(1) // 2 + 40, draw_texture(50)], starter_directory)
    add_labelled_frame(workspace, draw_texture(9), Split.TRAIN, (make_lesion(),))
    run("train", "--steps", 1, "--resolution", 64)
    _, output, errors = run("evaluate", dataset, "--model", "stenosis-1", "--json")
    keys = "model", "frames", "excluded_frames", "trained_frames"
    assert [json.loads(output)[key] for key in keys] == ["stenosis-1", 2, 2, 0]
    assert "Left out 2 frames of patients that were trained on" in errors
    assert annotator.Workspace().load_model("stenosis-1").evaluate(dataset).excluded_count == 2
    run("models", "export", "stenosis-1", "--out", "copy")
    assert (
        "copy was not trained in this workspace" in run("evaluate", dataset, "--model", "copy")[2]
    )


def test_evaluate_warns_if_every_patient_is_in_the_public_training_data(run, dataset, workspace):
    write_public_frame_hashes(
        map(draw_texture, (1, 2)), workspace.models_directory / "unet-starter"
    )
    _, output, errors = run("evaluate", dataset, "--json")
    assert [json.loads(output)[key] for key in ("frames", "trained_frames")] == [4, 2]
    assert "has trained on 2 of these 4 frames" in errors


def test_gate_leaves_out_the_public_training_patients(run, dataset, workspace):
    run("add", dataset)
    workspace.settings.gate_frames = 3
    assert find_promotion_obstacle(workspace, Task.STENOSIS) is None
    write_public_frame_hashes([draw_texture(1)], workspace.models_directory / "unet-starter")
    assert find_promotion_obstacle(workspace, Task.STENOSIS) is not None


def test_report_page_shows_no_file_name_that_may_identify_a_patient(run, dataset):
    (dataset / "val/images/3.png").rename(dataset / "val/images/Jones_1950.png")
    TRUTH_PATH.write_text(TRUTH_PATH.read_text().replace('"3.png"', '"Jones_1950.png"'))
    run("evaluate", dataset, "--predictions", write_json(build_results()), "--report", "out")
    page = Path("out/report.html").read_text()
    assert ("Jones" in page, "0.png" in page, "frame 4 of frames.csv" in page) == (
        False,
        True,
        True,
    )


def test_evaluate_recognises_the_starters_public_training_frames(shared_data):
    for split, expected_count in (("train", 1), ("val", 0)):
        directory = shared_data / "danilov-patients" / split
        frames, _ = read_labelled_frames(directory, Task.STENOSIS)
        assert sum(find_public_training_frames(STARTER, frames[:1])) == expected_count


def test_compare_after_a_promotion_uses_the_previous_model(run, dataset, workspace, stub_learner):
    assert "no other stenosis model" in run("models", "compare", "starter", "--on", dataset)[2]
    add_labelled_frame(workspace, draw_texture(9), Split.TRAIN, (make_lesion(),))
    run("train", "--learner", "stub_learner")
    run("models", "promote", "stenosis-1")
    result = json.loads(run("models", "compare", "stenosis-1", "--on", dataset, "--json")[1])
    assert (result["against_name"], result["gain"] > 0) == ("stenosis-starter", True)


def test_compare_evaluate_and_export_infer_the_task(run, workspace):
    (frame,) = add_stills(workspace, [draw_texture(0)])
    vessel = Region(VESSEL, Mask.from_array(draw_texture(1) > 128))
    annotate_frame(workspace, frame, vessel, task=Task.VESSELS)
    assert run("export", "--out", "data")[1] == "Exported 1 frame of vessels to data\n"
    arguments = "starter", "vessels-starter", "--on", "data", "--json"
    assert json.loads(run("models", "compare", *arguments)[1])["model"]["task"] == "vessels"
    assert run("evaluate", "data", "--model", "vessels-starter", "--report", "out")[0] == 0
    assert "centreline_dice" in read_rows("out/frames.csv")[0]
    annotate_frame(workspace, frame, task=Task.SEGMENTS)
    assert "--task vessels or segments" in run("export", "--out", "both")[2]
    assert "no frame has a ct-coronary" in run("export", "--out", "ct", "--format", "nifti")[2]
