"""The predictions that were served to readers."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Engine, bindparam, insert, select
from sqlalchemy.orm import Session

from annotator.store.tables import Model, RegionsById, ServedPrediction
from learners.tasks import Task

# This runs on every prediction request, so it is built once and executed without a session.
_MODEL_PREDICTIONS_QUERY = (
    select(ServedPrediction.frame_id, ServedPrediction.model_name, ServedPrediction.regions)
    .where(ServedPrediction.frame_id.in_(bindparam("frame_ids")))
    .where(ServedPrediction.task == bindparam("task"), ServedPrediction.model_name.is_not(None))
    .order_by(ServedPrediction.id)
)


def find_model_predictions(
    engine: Engine, model: Model, frame_ids: Sequence[int]
) -> dict[int, RegionsById]:
    """Return the regions, by frame id, of the frames whose latest prediction is by `model`."""
    parameters = {"frame_ids": frame_ids, "task": model.task}
    with engine.connect() as connection:
        rows = connection.execute(_MODEL_PREDICTIONS_QUERY, parameters)
        latest_rows = {row.frame_id: row for row in rows}
    return {
        frame_id: row.regions
        for frame_id, row in latest_rows.items()
        if row.model_name == model.name
    }


def add_model_predictions(
    engine: Engine, model: Model, regions_by_frame_id: Mapping[int, RegionsById]
) -> None:
    """Store the predictions of `model` in a transaction of their own."""
    rows = [
        {"task": model.task, "model_name": model.name, "frame_id": frame_id, "regions": regions}
        for frame_id, regions in regions_by_frame_id.items()
    ]
    with engine.begin() as connection:
        connection.execute(insert(ServedPrediction), rows)


def add_served_prediction(
    session: Session, task: Task, frame_id: int, regions: RegionsById, *, is_prompted: bool = False
) -> None:
    """Store regions that are not the served model's: an adjudication's, or a prompt's response."""
    session.add(
        ServedPrediction(task=task, frame_id=frame_id, regions=regions, is_prompted=is_prompted)
    )


def list_unprompted_predictions(
    session: Session, task: Task, frame_id: int
) -> Sequence[ServedPrediction]:
    """Return the predictions that the frame may have been opened with, newest first."""
    query = select(ServedPrediction).filter_by(frame_id=frame_id, task=task, is_prompted=False)
    return session.scalars(query.order_by(ServedPrediction.id.desc())).all()


def list_served_regions(session: Session, task: Task, frame_id: int) -> RegionsById:
    """Return every region that was served in the frame's task, also for a click or a box."""
    query = select(ServedPrediction.regions).filter_by(frame_id=frame_id, task=task)
    return {
        region_id: region
        for regions in session.scalars(query)
        for region_id, region in regions.items()
    }
