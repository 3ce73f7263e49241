import cv2
from sqlalchemy import select

from annotator.ingestion.add import add_paths
from annotator.store.tables import Frame
from annotator.sync.editor_content import OWN_RUN_NAME, list_other_runs
from tests.support.cines import draw_moving_phantom
from tests.support.factories import draw_texture, fetch_rows


def test_list_other_runs_joins_the_stills_of_a_sequence(workspace, tmp_path):
    (directory := tmp_path / "patient_07").mkdir()
    for index, image in enumerate(draw_moving_phantom(1, 12)[:5]):
        cv2.imwrite(directory / f"run_{index}.png", image)
    cv2.imwrite(directory / "still.png", draw_texture(0))
    add_paths(workspace, [directory])
    *sequence, still = fetch_rows(workspace, select(Frame).order_by(Frame.id))
    own_run, other_run = list_other_runs(workspace, sequence[2], 0)
    assert (own_run.view, other_run.poster_path.stem) == (OWN_RUN_NAME, still.key)
    assert [path.stem for path in own_run.image_paths] == [frame.key for frame in sequence]
    assert [len(run.image_paths) for run in list_other_runs(workspace, still, 0)] == [5]
