"""Running the promotion gate on a workspace's validation frames."""

from collections.abc import Sequence

from annotator.evaluation.frames import ScoredFrame, list_patient_keys
from annotator.evaluation.public_frames import list_unseen_indices
from annotator.imaging.records import LabelledFrame
from annotator.modalities import get_modality
from annotator.prediction.suggester import Suggester
from annotator.store.queries.models import get_served_model
from annotator.store.tables import Model
from annotator.training.datasets import list_validation_frames
from annotator.workspace import WorkspaceContext
from learners.metrics.gate import PromotionDecision, PromotionGate
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task


def compare_with_served_model(
    workspace: WorkspaceContext, candidate: Model, progress: ProgressCallback = ignore_progress
) -> PromotionDecision:
    """Compare `candidate` with the served model, on validation frames that neither has seen.

    The comparison is repeated if someone serves another model while it runs.
    """
    while True:
        served_model = _get_served_model(workspace, candidate.task)
        decision = _compare_models(workspace, candidate, served_model, progress)
        current_model = _get_served_model(workspace, candidate.task)
        if (current_model and current_model.name) == (served_model and served_model.name):
            return decision


def _get_served_model(workspace: WorkspaceContext, task: Task) -> Model | None:
    with workspace.sessions() as session:
        return get_served_model(session, task)


def _compare_models(
    workspace: WorkspaceContext,
    candidate: Model,
    served_model: Model | None,
    progress: ProgressCallback,
) -> PromotionDecision:
    task = candidate.task
    frames = _list_gate_frames(workspace, task, [candidate, served_model])
    candidate_frames = _score_model(workspace, candidate, frames, task, progress)
    served_frames = _score_model(workspace, served_model, frames, task, progress)
    return _create_gate(workspace).compare_models(
        task,
        [scored.score for scored in candidate_frames],
        [scored.score for scored in served_frames],
        list_patient_keys(scored.frame for scored in candidate_frames),
    )


def find_promotion_obstacle(workspace: WorkspaceContext, task: Task) -> str | None:
    """Return why the gate would reject any candidate now, or None if one could be promoted."""
    frames = _list_gate_frames(workspace, task, [_get_served_model(workspace, task)])
    scored_frames = _score_model(workspace, None, frames, task)
    patient_keys = list_patient_keys(scored.frame for scored in scored_frames)
    obstacle = _create_gate(workspace).explain_insufficient_data(
        task, [scored.score for scored in scored_frames], patient_keys
    )
    if obstacle and len(set(patient_keys)) < 2:
        return f"{obstacle}; if no patient is in validation, run `annotator resplit --redraw`"
    return obstacle


def _list_gate_frames(
    workspace: WorkspaceContext, task: Task, models: Sequence[Model | None]
) -> list[LabelledFrame]:
    directories = [workspace.models_directory / model.directory for model in models if model]
    frames = list_validation_frames(workspace, task, directories)
    return [frames[index] for index in list_unseen_indices(directories, frames)]


def _score_model(
    workspace: WorkspaceContext,
    model: Model | None,
    frames: Sequence[LabelledFrame],
    task: Task,
    progress: ProgressCallback = ignore_progress,
) -> list[ScoredFrame]:
    suggester = Suggester(workspace.models_directory / model.directory, task) if model else None
    return get_modality(task).score_frames(suggester, frames, task, progress)


def _create_gate(workspace: WorkspaceContext) -> PromotionGate:
    return PromotionGate(workspace.settings.gate_frames, workspace.settings.gate_confidence)
