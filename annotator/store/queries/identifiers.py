"""The keyed hashes that relate frames to patients, studies, series and files."""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Select, delete, false, func, select
from sqlalchemy.orm import Session

from annotator.store.queries.batching import batch_parameters
from annotator.store.tables import (
    Frame,
    FrameIdentifier,
    IdentifierKind,
    NearDuplicate,
    Patient,
    Series,
)

Identifiers = Mapping[IdentifierKind, str]

MIN_KEY_PREFIX_LENGTH = 10
# Frames that share an identifier of one of these kinds belong to the same patient.
PATIENT_KINDS = (IdentifierKind.PATIENT, IdentifierKind.STUDY, IdentifierKind.SERIES)


def add_identifiers(
    session: Session, frame_id: int, identifiers: Identifiers, *, is_new_frame: bool = False
) -> None:
    """Add those of `identifiers` that the frame lacks. `is_new_frame` skips the lookup."""
    query = select(FrameIdentifier.value).filter_by(frame_id=frame_id)
    existing_values = set() if is_new_frame else set(session.scalars(query))
    session.add_all(
        FrameIdentifier(value=value, frame_id=frame_id, kind=kind)
        for kind, value in identifiers.items()
        if value not in existing_values
    )


def has_identifier(session: Session, frame_id: int, value: str) -> bool:
    return session.get(FrameIdentifier, (value, frame_id)) is not None


def set_patient(session: Session, series: Series, patient_id: str) -> None:
    """Make `patient_id` the patient of `series`, and unlink its frames from any other."""
    if series.patient_id == patient_id:
        return
    frame_ids = select(Frame.id).filter_by(series_id=series.id)
    if series.patient_id:
        session.execute(
            delete(FrameIdentifier).where(
                FrameIdentifier.frame_id.in_(frame_ids),
                FrameIdentifier.kind.in_((IdentifierKind.PATIENT, IdentifierKind.STUDY)),
            )
        )
        series.study_id = series.shifted_study_day = None
    series.patient = session.get(Patient, patient_id) or Patient(id=patient_id)
    session.flush()
    for frame_id in session.scalars(frame_ids).all():
        add_identifiers(session, frame_id, {IdentifierKind.PATIENT: patient_id})


def select_frame_ids(values: Collection[str]) -> Select[int]:
    """Build a subquery for the ids of the frames that have one of the identifier `values`."""
    return select(FrameIdentifier.frame_id).where(
        FrameIdentifier.value.in_(values), FrameIdentifier.kind != IdentifierKind.DECLARED_SPLIT
    )


def get_frame(session: Session, frame_id: int) -> Frame:
    return session.get_one(Frame, frame_id)


def get_frames(session: Session, frame_ids: Collection[int]) -> list[Frame]:
    """Return the frames with `frame_ids`, in order of id."""
    return [
        frame
        for batch in batch_parameters(sorted(frame_ids))
        for frame in session.scalars(select(Frame).where(Frame.id.in_(batch)).order_by(Frame.id))
    ]


def list_all_frames(session: Session) -> Sequence[Frame]:
    return session.scalars(select(Frame).order_by(Frame.id)).all()


def list_identifiers(session: Session) -> Sequence[tuple[int, IdentifierKind, str]]:
    """Return the frame id, kind and value of every identifier."""
    query = select(FrameIdentifier.frame_id, FrameIdentifier.kind, FrameIdentifier.value)
    return session.execute(query).all()


def list_near_duplicates(session: Session) -> Sequence[tuple[int, int]]:
    """Return the earlier and the later frame id of every near-duplicate pair."""
    return session.execute(select(NearDuplicate.earlier_id, NearDuplicate.later_id)).all()


def count_series_frames(session: Session, series_id: str) -> int:
    """Return how many frames of the series are stored, which may be below its `frame_count`."""
    return session.scalar(select(func.count()).where(Frame.series_id == series_id)) or 0


def find_frames_by_name(
    session: Session, names: Collection[str], values: Collection[str], key_prefix: str
) -> Sequence[Frame]:
    """Return the frames with one of `names`, one of the identifier `values`, or `key_prefix`."""
    is_key = len(key_prefix) >= MIN_KEY_PREFIX_LENGTH
    query = select(Frame).where(
        Frame.name.in_(names)
        | Frame.id.in_(select_frame_ids(values))
        | (Frame.key.startswith(key_prefix, autoescape=True) if is_key else false())
    )
    return session.scalars(query.order_by(Frame.id)).all()


def find_linked_frame_ids(session: Session, frame_ids: Collection[int]) -> set[int]:
    """Return `frame_ids` and all frames that patients, series or near-duplicates link to them."""
    linked_ids: set[int] = set()
    pending_ids = set(frame_ids)
    while pending_ids:
        linked_ids |= pending_ids
        pending_ids = _find_neighbour_ids(session, pending_ids) - linked_ids
    return linked_ids


def _find_neighbour_ids(session: Session, frame_ids: Collection[int]) -> set[int]:
    neighbour_ids: set[int] = set()
    for batch in batch_parameters(frame_ids):
        values = select(FrameIdentifier.value).where(
            FrameIdentifier.frame_id.in_(batch), FrameIdentifier.kind.in_(PATIENT_KINDS)
        )
        for query in (
            select(FrameIdentifier.frame_id).where(FrameIdentifier.value.in_(values)),
            select(NearDuplicate.earlier_id).where(NearDuplicate.later_id.in_(batch)),
            select(NearDuplicate.later_id).where(NearDuplicate.earlier_id.in_(batch)),
        ):
            neighbour_ids.update(session.scalars(query))
    return neighbour_ids
