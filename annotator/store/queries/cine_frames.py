"""The frames of a cine that readers mark, and the other runs of a patient."""

from collections.abc import Sequence

from sqlalchemy import Integer, case, func, insert, literal, select
from sqlalchemy.orm import Session

from annotator.store.tables import Frame, FrameIdentifier, ImportedFrame, Series


def find_cine_frame(session: Session, series_id: str, frame_index: int) -> Frame | None:
    """Return the stored frame at `frame_index` of a cine, or None."""
    return session.scalar(select(Frame).filter_by(series_id=series_id, frame_index=frame_index))


def copy_frame_origin(session: Session, source: Frame, target: Frame) -> None:
    """Give `target` the identifiers and imports of `source`, so it is split and removed with it."""
    target_id = literal(target.id, Integer)
    identifiers = select(FrameIdentifier.value, FrameIdentifier.kind, target_id).where(
        FrameIdentifier.frame_id == source.id
    )
    session.execute(insert(FrameIdentifier).from_select(["value", "kind", "frame_id"], identifiers))
    imports = select(ImportedFrame.import_id, target_id).where(ImportedFrame.frame_id == source.id)
    session.execute(insert(ImportedFrame).from_select(["import_id", "frame_id"], imports))


def list_other_run_ids(session: Session, series: Series, max_run_count: int) -> Sequence[str]:
    """Return the ids of the patient's runs outside `series`, those of the same study first."""
    if series.patient_id is None:
        return []
    run_id = func.coalesce(Frame.sequence_id, Frame.series_id).label("run_id")
    is_other_study = case((Series.study_id.is_distinct_from(series.study_id), 1), else_=0)
    return session.scalars(
        select(run_id)
        .select_from(Frame)
        .join(Series)
        .where(Series.patient_id == series.patient_id, Series.id != series.id, ~Frame.is_slice)
        .group_by(run_id)
        .order_by(func.min(is_other_study), func.min(Frame.id))
        .limit(max_run_count)
    ).all()


def list_nearby_slices(session: Session, frame: Frame, max_distance: int) -> Sequence[Frame]:
    """Return the other slices within `max_distance` of `frame`, in order."""
    index = frame.frame_index
    query = select(Frame).where(
        Frame.series_id == frame.series_id,
        Frame.frame_index.between(index - max_distance, index + max_distance),
        Frame.id != frame.id,
    )
    return session.scalars(query.order_by(Frame.frame_index)).all()
