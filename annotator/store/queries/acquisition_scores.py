"""The inputs of frame selection: cached acquisition scores, patient risks and near-duplicates."""

from collections.abc import Collection

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from annotator.store.tables import AcquisitionScore, Model, NearDuplicate, Patient
from learners.tasks import Task


def get_acquisition_scores(
    session: Session, model_name: str, frame_ids: Collection[int]
) -> dict[int, AcquisitionScore]:
    """Return the model's cached scores of these frames, by frame id."""
    query = select(AcquisitionScore).where(
        AcquisitionScore.model_name == model_name, AcquisitionScore.frame_id.in_(frame_ids)
    )
    return {score.frame_id: score for score in session.scalars(query)}


def delete_stale_acquisition_scores(session: Session, task: Task, current_model_name: str) -> None:
    """Delete the scores of every model of `task` except `current_model_name`."""
    stale_names = select(Model.name).where(Model.task == task, Model.name != current_model_name)
    session.execute(delete(AcquisitionScore).where(AcquisitionScore.model_name.in_(stale_names)))


def get_patient_risks(session: Session, patient_ids: Collection[str]) -> dict[str, float | None]:
    """Return the predicted risk of these patients, by patient id."""
    query = select(Patient.id, Patient.risk).where(Patient.id.in_(patient_ids))
    return dict(session.execute(query).all())


def get_first_near_duplicate_ids(session: Session, frame_ids: Collection[int]) -> dict[int, int]:
    """Map each of these frames that has an earlier near-duplicate to the earliest one's id."""
    query = (
        select(NearDuplicate.later_id, func.min(NearDuplicate.earlier_id))
        .where(NearDuplicate.later_id.in_(frame_ids))
        .group_by(NearDuplicate.later_id)
    )
    return dict(session.execute(query).all())
