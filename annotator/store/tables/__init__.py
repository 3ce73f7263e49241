"""The ORM classes. Importing this package registers all tables.

Table and column names are fixed by existing workspaces, so some differ from the Python names.
"""

from annotator.store.tables.annotations import Annotation, Consensus, Outcome, ServedPrediction
from annotator.store.tables.base import Base, RegionsById, TypedJson, get_utc_now
from annotator.store.tables.frames import (
    Frame,
    FrameIdentifier,
    IdentifierKind,
    NearDuplicate,
    Patient,
    Series,
    SplitGroup,
    Structure,
)
from annotator.store.tables.imports import Import, ImportedAnnotation, ImportedFrame
from annotator.store.tables.models import AcquisitionScore, Deployment, Model, Round, RoundState
from annotator.store.tables.projects import LabelMeaning, ProjectLink, TaskDeletion
from annotator.store.tables.queue import (
    AUDIT_REASON_SUFFIX,
    DISCOVERED_REASON,
    DISPUTE_REASON,
    QueueItem,
    QueueItemState,
)

__all__ = [
    "AUDIT_REASON_SUFFIX",
    "DISCOVERED_REASON",
    "DISPUTE_REASON",
    "AcquisitionScore",
    "Annotation",
    "Base",
    "Consensus",
    "Deployment",
    "Frame",
    "FrameIdentifier",
    "IdentifierKind",
    "Import",
    "ImportedAnnotation",
    "ImportedFrame",
    "LabelMeaning",
    "Model",
    "NearDuplicate",
    "Outcome",
    "Patient",
    "ProjectLink",
    "QueueItem",
    "QueueItemState",
    "RegionsById",
    "Round",
    "RoundState",
    "Series",
    "ServedPrediction",
    "SplitGroup",
    "Structure",
    "TaskDeletion",
    "TypedJson",
    "get_utc_now",
]
