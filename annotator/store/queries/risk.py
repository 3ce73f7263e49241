"""Queries for the patient risk models: patients, their images, and their stored risk."""

from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.tables import Frame, Patient, Series


def list_patient_ids(session: Session) -> Sequence[str]:
    """Return the pseudonym of every patient."""
    return session.scalars(select(Patient.id)).all()


def set_patient_risks(session: Session, risks_by_patient: Mapping[str, float]) -> None:
    """Store each probability of disease. The patients must exist."""
    for patient_id, risk in risks_by_patient.items():
        session.get_one(Patient, patient_id).risk = risk


def list_patient_angiogram_frames(session: Session, patient_id: str) -> Sequence[Frame]:
    """Return the patient's frames that are not CT slices."""
    query = select(Frame).join(Series).where(Series.patient_id == patient_id, ~Frame.is_slice)
    return session.scalars(query).all()


def find_patient_ct_series(session: Session, patient_id: str) -> Series | None:
    """Return the patient's CT series with the lowest id, if there is one."""
    query = select(Series).join(Frame).where(Series.patient_id == patient_id, Frame.is_slice)
    return session.scalar(query.order_by(Series.id).limit(1))
