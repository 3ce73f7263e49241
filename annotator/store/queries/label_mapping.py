"""The meanings that the user gave to the names in Label Studio projects."""

from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.tables import LabelMeaning


def get_label_mapping(session: Session) -> dict[str, str]:
    """Return the stored meanings, by label, choice or control name."""
    return {row.name: row.meaning for row in session.scalars(select(LabelMeaning))}


def update_label_mapping(session: Session, label_mapping: Mapping[str, str]) -> None:
    """Set the meanings in `label_mapping`, and keep those of other names."""
    for name, meaning in label_mapping.items():
        session.merge(LabelMeaning(name=name, meaning=meaning))
