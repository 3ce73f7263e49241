import zipfile

import cv2
import pytest
from sqlalchemy import select, update

from annotator.evaluation.frames import read_labelled_frames, score_frames
from annotator.evaluation.splits import list_split_frames
from annotator.formats import registry
from annotator.imaging.records import LabelledFrame, Split
from annotator.ingestion.add import add_paths
from annotator.prediction import Suggester
from annotator.prediction.files import FilePredictor
from annotator.snapshots.content import capture_snapshot
from annotator.store.queries.annotations import record_annotation
from annotator.store.tables import Annotation, Frame
from annotator.sync.predictions import serve_model_predictions
from annotator.training.datasets import list_validation_frames
from learners.registry import STARTER
from learners.tasks import Task
from tests.support.cines import draw_moving_phantom
from tests.support.factories import fetch_rows, make_lesion

FRAMES = draw_moving_phantom(1, 12)[:6]


def predict_files(paths, **options):
    predictor = FilePredictor(Suggester(STARTER, Task.STENOSIS), **options)
    return [each.frame.labels[Task.STENOSIS] for each in predictor.predict_files(paths)]


def add_and_serve(workspace, path):
    add_paths(workspace, [path])
    frames = fetch_rows(workspace, select(Frame).order_by(Frame.id))
    for frame in frames:
        frame.split = Split.TRAIN
    payloads = serve_model_predictions(workspace, Task.STENOSIS, frames)
    return frames, [tuple(payload.regions.values()) for payload in payloads]


def predict_for_scoring(frames):
    scored_frames = score_frames(Suggester(STARTER, Task.STENOSIS), frames, Task.STENOSIS)
    return [scored.predicted for scored in scored_frames]


@pytest.fixture
def cine_path(tmp_path):
    cv2.imwritemulti(path := tmp_path / "cine.tif", FRAMES)
    return path


def test_workspace_serves_a_cine_frame_the_regions_of_predict(workspace, cine_path):
    frames, served = add_and_serve(workspace, cine_path)
    all_predictions = predict_files([cine_path], all_frames=True)
    assert all(served)
    assert served == predict_files([cine_path])
    assert served == [all_predictions[frame.frame_index] for frame in frames]


def test_workspace_serves_a_cine_that_was_stored_as_jpeg(workspace, cine_path):
    add_paths(workspace, [cine_path])
    [stored_path] = workspace.directory.glob("cines/*/*.cine")
    with zipfile.ZipFile(stored_path, "w") as archive:
        for index, image in enumerate(FRAMES):
            archive.writestr(f"{index:05}.jpg", cv2.imencode(".jpg", image)[1].tobytes())
    assert all(add_and_serve(workspace, cine_path)[1])


def test_workspace_serves_a_still_of_a_sequence_the_regions_of_predict(workspace, tmp_path):
    (directory := tmp_path / "run").mkdir()
    paths = [directory / f"smith_{index}.png" for index in range(len(FRAMES))]
    for path, image in zip(paths, FRAMES, strict=True):
        cv2.imwrite(path, image)
    add_paths(workspace, paths[3:4])
    _, served = add_and_serve(workspace, directory)
    expected = predict_files(paths)
    assert served == [expected[index] for index in (3, 0, 1, 2, 4, 5)]
    assert len({regions[0].score for regions in expected}) == 1


@pytest.mark.parametrize("is_cine", [True, False])
def test_gate_and_evaluate_score_the_served_regions(workspace, cine_path, tmp_path, is_cine):
    (directory := tmp_path / "run").mkdir()
    for index, image in enumerate(FRAMES):
        cv2.imwrite(directory / f"{index}.png", image)
    frames, served = add_and_serve(workspace, cine_path if is_cine else directory)
    with workspace.sessions.begin() as session:
        session.execute(update(Frame).values(split=Split.VALIDATION))
        annotation = Annotation(
            task=Task.STENOSIS, frame_id=frames[-1].id, source="a", reader="ann", regions={}
        )
        record_annotation(session, annotation)
    snapshot = capture_snapshot(workspace, "")
    split_frames, _ = list_split_frames(workspace, snapshot, Task.STENOSIS, Split.VALIDATION, ())
    assert served[-1]
    assert predict_for_scoring(split_frames) == served[-1:]
    assert predict_for_scoring(list_validation_frames(workspace, Task.STENOSIS)) == served[-1:]


def test_labelled_sequence_is_scored_alike_as_files_and_in_a_workspace(workspace, tmp_path):
    labels = {Task.STENOSIS: (make_lesion(10),)}
    frames = [
        LabelledFrame(f"{index}.png", image.shape, image.copy, labels, Split.VALIDATION)
        for index, image in enumerate(FRAMES)
    ]
    registry.export(frames, Task.STENOSIS, "coco", directory := tmp_path / "run")
    expected = predict_for_scoring(read_labelled_frames(directory, Task.STENOSIS)[0])
    add_paths(workspace, [directory])
    assert len({regions[0].score for regions in expected}) == 1
    assert predict_for_scoring(list_validation_frames(workspace, Task.STENOSIS)) == expected
