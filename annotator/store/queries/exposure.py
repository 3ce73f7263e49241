"""Relating a model's training frames to the frames that a workspace holds now."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.imaging.records import Split
from annotator.store.queries.batching import select_where_in
from annotator.store.tables import (
    Annotation,
    Frame,
    FrameIdentifier,
    IdentifierKind,
    NearDuplicate,
    Series,
)


def find_related_split_groups(
    session: Session,
    frame_keys: Iterable[str],
    series_ids: Iterable[str],
    patient_ids: Iterable[str],
) -> set[int]:
    """Return the ids of the groups with one of the frames, series or patients, or a near-duplicate.

    A frame also implies its current series and patient, which `resplit` may have corrected.
    """
    frame_ids = select_where_in(session, select(Frame.id), Frame.key, frame_keys)
    earlier_id, later_id = NearDuplicate.earlier_id, NearDuplicate.later_id
    frame_ids |= select_where_in(session, select(earlier_id), later_id, frame_ids)
    frame_ids |= select_where_in(session, select(later_id), earlier_id, frame_ids)

    series = set(series_ids)
    series |= select_where_in(session, select(Frame.series_id), Frame.id, frame_ids)
    series_patients = select_where_in(session, select(Series.patient_id), Series.id, series)
    patients = set(patient_ids).union(filter(None, series_patients))
    # A duplicate that was added under another patient gives its frame that identifier too.
    aliases = select(FrameIdentifier.value).filter_by(kind=IdentifierKind.PATIENT)
    patients |= select_where_in(session, aliases, FrameIdentifier.frame_id, frame_ids)

    aliased_series = select(Frame.series_id).join(FrameIdentifier)
    series |= select_where_in(session, aliased_series, FrameIdentifier.value, patients)
    series |= select_where_in(session, select(Series.id), Series.patient_id, patients)
    split_group_ids = select(Frame.split_group_id).distinct()
    return select_where_in(session, split_group_ids, Frame.series_id, series)


def list_split_group_frame_keys(session: Session, split_group_ids: set[int]) -> set[str]:
    """Return the hashes of the frames' source pixels, and of their pixels with text blanked."""
    column = Frame.split_group_id
    keys = select_where_in(session, select(Frame.key), column, split_group_ids)
    blanked_keys = select_where_in(session, select(Frame.blanked_key), column, split_group_ids)
    return keys.union(filter(None, blanked_keys))


def list_frames_by_id(
    session: Session, frame_ids: Iterable[int], annotation_ids: Iterable[int] = ()
) -> set[Frame]:
    """Return the frames with `frame_ids`, and those of the annotations with `annotation_ids`."""
    annotated_ids = select_where_in(
        session, select(Annotation.frame_id), Annotation.id, annotation_ids
    )
    return select_where_in(session, select(Frame), Frame.id, {*frame_ids, *annotated_ids})


def filter_training_frame_ids(session: Session, frame_ids: Iterable[int]) -> set[int]:
    """Return those of `frame_ids` that are not held out, so may be shown with a prediction."""
    training_ids = select(Frame.id).filter_by(split=Split.TRAIN)
    return select_where_in(session, training_ids, Frame.id, frame_ids)
