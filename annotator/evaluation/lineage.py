"""The frames and patients that a model was trained on, so that it is never scored on them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError
from sqlalchemy.orm import Session

from annotator.evaluation.frames import list_patient_keys
from annotator.imaging.records import LabelledFrame
from annotator.ingestion.frames import compute_frame_key
from annotator.prediction.provenance import PROVENANCE_FILE_NAME, Provenance
from annotator.store.queries import exposure
from annotator.store.queries.models import find_parent_directory, list_models
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.errors import build_damaged_model_error
from learners.files import write_atomically

LINEAGE_FILE_NAME = "lineage.json"


class FrameSet(BaseModel, frozen=True):
    """Frames, their series and their patients as keyed hashes, which outlive database rows."""

    frame_keys: frozenset[str] = frozenset()
    series_ids: frozenset[str] = frozenset()
    patient_ids: frozenset[str] = frozenset()

    @classmethod
    def from_frames(cls, frames: Iterable[Frame]) -> FrameSet:
        """Return the hashes of `frames`, of their series and of their known patients."""
        frames = list(frames)
        return cls(
            frame_keys=frozenset(frame.key for frame in frames),
            series_ids=frozenset(frame.series_id for frame in frames),
            patient_ids=frozenset(filter(None, (frame.series.patient_id for frame in frames))),
        )

    def __or__(self, other: FrameSet) -> FrameSet:
        return FrameSet(**{name: hashes | getattr(other, name) for name, hashes in self})

    def find_split_group_ids(self, session: Session) -> set[int]:
        """Return the split groups that these frames, series and patients belong to now."""
        return exposure.find_related_split_groups(
            session, self.frame_keys, self.series_ids, self.patient_ids
        )


class Lineage(BaseModel, frozen=True):
    """The frames that a model and its ancestors fitted their `weights` and `thresholds` on."""

    weights: FrameSet = FrameSet()
    thresholds: FrameSet = FrameSet()

    def extend(self, weights: Iterable[Frame], thresholds: Iterable[Frame] = ()) -> Lineage:
        """Return a copy that also contains these training and calibration frames."""
        return Lineage(
            weights=self.weights | FrameSet.from_frames(weights),
            thresholds=self.thresholds | FrameSet.from_frames(thresholds),
        )

    def write(self, model_directory: Path) -> None:
        """Write the lineage into `model_directory`."""
        with write_atomically(model_directory / LINEAGE_FILE_NAME) as partial_path:
            partial_path.write_text(self.model_dump_json() + "\n")


def read_lineage(workspace: WorkspaceContext, model_directory: Path | None) -> Lineage:
    """Return the lineage of the model in `model_directory`, or an empty one for None.

    A model from version 0.3.0 has no lineage file, so one is built from its provenance and stored.
    """
    if model_directory is None:
        return Lineage()
    if (path := model_directory / LINEAGE_FILE_NAME).exists():
        try:
            return Lineage.model_validate_json(path.read_bytes())
        except ValidationError:
            raise build_damaged_model_error(path) from None
    # Outside the workspace, the provenance's ids may be those of another database.
    is_in_workspace = model_directory.resolve().parent == workspace.models_directory.resolve()
    if not (is_in_workspace and (model_directory / PROVENANCE_FILE_NAME).exists()):
        return Lineage()
    provenance = Provenance.read(model_directory)
    with workspace.sessions() as session:
        frames = exposure.list_frames_by_id(session, provenance.unread_frames, provenance.readings)
        parent_name = find_parent_directory(session, model_directory.resolve().name)
    parent_directory = workspace.models_directory / parent_name if parent_name else None
    lineage = read_lineage(workspace, parent_directory).extend(frames)
    if lineage != Lineage():
        lineage.write(model_directory)
    return lineage


def read_seen_frames(workspace: WorkspaceContext, model_directories: Iterable[Path]) -> FrameSet:
    """Return the frames that the models or their ancestors fitted weights or thresholds on."""
    seen = FrameSet()
    for directory in model_directories:
        lineage = read_lineage(workspace, directory)
        seen |= lineage.weights | lineage.thresholds
    return seen


def list_related_frame_keys(workspace: WorkspaceContext, frames: FrameSet) -> set[str]:
    """Return the keys of `frames`, and of the workspace's frames in the same split groups."""
    with workspace.sessions() as session:
        group_ids = frames.find_split_group_ids(session)
        return exposure.list_split_group_frame_keys(session, group_ids) | frames.frame_keys


def list_seen_frame_keys(
    workspace: WorkspaceContext, model_directories: Iterable[Path]
) -> set[str]:
    """Return the keys of the frames on which none of the models may be scored."""
    return list_related_frame_keys(workspace, read_seen_frames(workspace, model_directories))


def find_trained_split_group_ids(workspace: WorkspaceContext) -> set[int]:
    """Return the split groups that any of the workspace's models was trained on."""
    with workspace.sessions() as session:
        directories = {
            workspace.models_directory / model.directory for model in list_models(session)
        }
        return read_seen_frames(workspace, directories).find_split_group_ids(session)


def list_models_trained_on(workspace: WorkspaceContext, frames: Iterable[Frame]) -> list[str]:
    """Return the names of the models that were trained on any of `frames`, or on their series.

    Descendants of such a model count. Call this before deleting frames: it also stores the lineage
    of models from version 0.3.0, whose provenance refers to database rows.
    """
    queried = FrameSet.from_frames(frames)
    with workspace.sessions() as session:
        models = list_models(session)
    names = []
    for model in models:
        seen = read_seen_frames(workspace, [workspace.models_directory / model.directory])
        if seen.frame_keys & queried.frame_keys or seen.series_ids & queried.series_ids:
            names.append(model.name)
    return names


class UnseenFrameFilter:
    """Drops a dataset's patients of whom any of the models has seen a frame, a series or the id."""

    def __init__(self, workspace: WorkspaceContext, model_directories: Iterable[Path]) -> None:
        self._workspace = workspace
        self._seen = read_seen_frames(workspace, model_directories)
        self._frame_keys = list_related_frame_keys(workspace, self._seen)

    def __call__(self, frames: Sequence[LabelledFrame]) -> list[LabelledFrame]:
        """Return the `frames` of unseen patients, in order."""
        if not self._frame_keys:
            return list(frames)
        keyed_frames = list(zip(list_patient_keys(frames), frames, strict=True))
        seen_keys = {key for key, frame in keyed_frames if self._is_seen(frame)}
        return [frame for key, frame in keyed_frames if key not in seen_keys]

    def _is_seen(self, frame: LabelledFrame) -> bool:
        workspace = self._workspace
        return (
            workspace.pseudonymize("patient", frame.patient or "") in self._seen.patient_ids
            or workspace.pseudonymize("series", frame.series or "") in self._seen.series_ids
            or compute_frame_key(workspace, frame.load()) in self._frame_keys
        )
