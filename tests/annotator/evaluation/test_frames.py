import json
import shutil

import cv2

from annotator.evaluation.frames import ScoredFrame, build_comparison_report, build_metrics_report
from annotator.imaging.records import LabelledFrame
from learners.metrics.frame_scores import score_frame
from learners.tasks import Task
from tests.support.factories import draw_texture, make_lesion

ANNOTATIONS = [(make_lesion(),)] * 2 + [()] * 4


def score_predictions(predictions, patient=None):
    frame = LabelledFrame("x.png", (64, 64), draw_texture(0).copy, {}, patient=patient)
    return [
        ScoredFrame(frame, predicted, score_frame(Task.STENOSIS, predicted, true, (64, 64)))
        for predicted, true in zip(predictions, ANNOTATIONS, strict=True)
    ]


def test_metrics_report_separates_frames_with_and_without_lesions():
    scored = score_predictions(
        [(make_lesion(),), (make_lesion(40),), (make_lesion(), make_lesion(40)), (), (), ()]
    )
    expected = {
        "lesion_score": 3 / 8,
        "frames_with_lesions": 2,
        "f1_with_lesions": 0.5,
        "false_per_frame_with_lesions": 0.5,
        "frames_without_lesions": 4,
        "specificity_without_lesions": 0.75,
        "false_per_frame_without_lesions": 0.5,
    }
    assert expected.items() <= build_metrics_report(scored, Task.STENOSIS).items()


def test_one_patient_gives_intervals_over_the_whole_range():
    perfect, empty = (score_predictions(each, "p1") for each in (ANNOTATIONS, [()] * 6))
    metrics = build_metrics_report(perfect, Task.STENOSIS)
    assert metrics["f1_interval"] == metrics["lesion_score_interval"] == [0, 1]
    gains = build_comparison_report(perfect, empty, Task.STENOSIS)
    assert (gains["gain_interval"], gains["better_in_resamples"]) == ([-1, 1], None)


def test_comparison_report_penalizes_empty_predictions_in_the_lesion_score():
    always_empty = score_predictions([()] * 6)
    always_positive = score_predictions([(make_lesion(),)] * 6)
    gains = build_comparison_report(always_empty, always_positive, Task.STENOSIS)
    assert (gains["gain"], gains["lesion_score_gain"]) == (0.3333, -0.6)


def test_evaluate_reads_a_zip_file_and_scores_empty_frames_on_request(run, tmp_path, caplog):
    (directory := tmp_path / "set").mkdir()
    for index in range(8):
        cv2.imwrite(directory / f"{index}.png", draw_texture(index))
    coco = {
        "images": [
            {"id": index, "file_name": f"{index}.png", "width": 64, "height": 64}
            for index in range(8)
        ],
        "categories": [{"id": 1, "name": "stenosis"}],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [9, 9, 20, 20]}],
    }
    (directory / "labels.json").write_text(json.dumps(coco))
    archive = shutil.make_archive(tmp_path / "set", "zip", directory)
    assert json.loads(run("evaluate", archive, "--json")[1])["frames"] == 1
    assert "Left out 7 frames" in caplog.text
    output = run("evaluate", archive, "--json", "--empty-is-negative", "--worst", "worst")[1]
    assert json.loads(output)["frames_without_lesions"] == 7
    assert len(list((tmp_path / "worst").iterdir())) == 8
