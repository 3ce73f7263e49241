"""A workspace's counts, served models and rounds. Field names are the keys of `status --json`."""

from datetime import datetime

from pydantic import BaseModel
from sqlalchemy.orm import Session

from annotator.evaluation.lineage import read_seen_frames
from annotator.imaging.records import Split
from annotator.store.queries import reports
from annotator.store.queries.imports import ImportStatus, list_imports
from annotator.store.queries.models import find_deployed_name, get_served_model
from annotator.store.queries.splits import PatientCounts, count_patients
from annotator.store.tables import Model, Outcome, Round, RoundState
from annotator.workspace import WorkspaceContext
from learners.inference.device import get_device_name
from learners.metrics.gate import PromotionDecision
from learners.plurals import format_count
from learners.tasks import Task

OUTCOME_ANNOTATION_COUNT = 1000
MIN_VALIDATION_PATIENT_COUNT = 2
INTERRUPTED_STATE = "cut short; it will resume"


class RoundStatus(BaseModel):
    """One round.

    Attributes:
        verdict: None until the round has ended.
        model: The name of the model that it trained. None while it runs, and if it failed.
        compared_with: The name of the model that was served when it ended, if it has a `model`.
        metric: The name of the metric of `verdict`'s scores, if it has any.
    """

    number: int
    task: Task
    learner: str
    state: str
    started_at: datetime
    verdict: PromotionDecision | None
    model: str | None
    compared_with: str | None
    metric: str | None

    def describe_scores(self) -> str | None:
        """Return the metric and both models' scores, or None if the gate scored nothing."""
        decision = self.verdict
        if not (self.metric and decision and decision.candidate and decision.served):
            return None
        return (
            f"{format_metric_name(self.metric)} {decision.candidate.value:.3f} for {self.model}, "
            f"{decision.served.value:.3f} for {self.compared_with or 'no model'}"
        )


class TaskStatus(BaseModel):
    """One task's served model and counts.

    Attributes:
        used: Whether the workspace has any data for the task. Others are not displayed.
        readings: The number of active annotations.
        waiting: The number of queue items that no reader has submitted or skipped.
        validation_missing: How many more positive validation frames or volumes a promotion needs.
        validation_patients_missing: How many more validation patients a promotion needs.
        regions: What readers did with the regions of the latest 1,000 predictions they were shown.
    """

    used: bool
    served: str | None
    readings: int
    frames_read: int
    disputed: int
    withheld: int
    waiting: int
    skipped: int
    validation_missing: int
    validation_patients_missing: int
    regions: dict[Outcome, int]

    def describe_missing_validation(self, task: Task) -> str | None:
        """Return what must be read before a model can be promoted, or None if nothing must."""
        if self.validation_missing:
            unit = f"more validation {task.spec.unit.removesuffix('s')}"
            missing = format_count(
                self.validation_missing, f"{unit} with regions is", f"{unit}s with regions are"
            )
        elif self.validation_patients_missing:
            missing = f"validation {task.spec.unit} of a second patient are"
        else:
            return None
        return f"a new model can be promoted after {missing} read"


class WorkspaceStatus(BaseModel):
    """`frames` includes the CT `slices`, and `running` is whether `annotator up` is."""

    device: str
    running: bool
    frames: int
    slices: int
    splits: dict[Split, int]
    patients: PatientCounts
    imports: list[ImportStatus]
    tasks: dict[Task, TaskStatus]
    rounds: list[RoundStatus]


def get_status(workspace: WorkspaceContext, round_count: int = 5) -> WorkspaceStatus:
    """Return the status of `workspace`, with its latest `round_count` rounds."""
    with workspace.sessions() as session:
        slice_counts = {
            split: reports.count_split_frames(session, split, is_slice=True) for split in Split
        }
        frame_counts = {
            split: slice_counts[split] + reports.count_split_frames(session, split, is_slice=False)
            for split in Split
        }
        rounds = reports.list_latest_rounds(session, round_count)
        return WorkspaceStatus(
            device=get_device_name(),
            running=workspace.is_locked("up"),
            frames=sum(frame_counts.values()),
            slices=sum(slice_counts.values()),
            splits=frame_counts,
            patients=count_patients(session),
            imports=list_imports(session),
            tasks={task: get_task_status(workspace, session, task) for task in Task},
            rounds=[get_round_status(workspace, session, round_) for round_ in rounds],
        )


def get_task_status(workspace: WorkspaceContext, session: Session, task: Task) -> TaskStatus:
    """Return the served model and the counts of `task`."""
    served_model = get_served_model(session, task)
    counts = reports.count_task_rows(session, task)
    outcome_counts = reports.count_recent_outcomes(session, task, OUTCOME_ANNOTATION_COUNT)
    units = _list_unseen_validation_units(workspace, session, task, served_model)
    positive_count = sum(is_positive for _, is_positive in units)
    group_count = len({group_id for group_id, _ in units})
    return TaskStatus(
        used=reports.is_task_used(session, task),
        served=served_model.name if served_model else None,
        readings=counts.annotation_count,
        frames_read=counts.annotated_frame_count,
        disputed=counts.disputed_frame_count,
        withheld=counts.withheld_frame_count,
        waiting=counts.waiting_item_count,
        skipped=counts.skipped_item_count,
        validation_missing=max(0, workspace.settings.gate_frames - positive_count),
        validation_patients_missing=max(0, MIN_VALIDATION_PATIENT_COUNT - group_count),
        regions={outcome: outcome_counts[outcome] for outcome in Outcome},
    )


def _list_unseen_validation_units(
    workspace: WorkspaceContext, session: Session, task: Task, served_model: Model | None
) -> list[tuple[int, bool]]:
    """Patients that `served_model` was trained on do not count, as in the promotion gate."""
    units = reports.list_validation_units(session, task)
    seen_group_ids: set[int] = set()
    if served_model and units:
        seen_frames = read_seen_frames(
            workspace, [workspace.models_directory / served_model.directory]
        )
        seen_group_ids = seen_frames.find_split_group_ids(session)
    return [unit for unit in units if unit[0] not in seen_group_ids]


def get_round_status(workspace: WorkspaceContext, session: Session, round_: Round) -> RoundStatus:
    """Return the status of `round_`, with the names of the models that its gate compared."""
    is_interrupted = round_.state is RoundState.RUNNING and not workspace.is_locked("round")
    model_name = baseline_name = metric = None
    if round_.state in (RoundState.PROMOTED, RoundState.NOT_PROMOTED):
        model_name = round_.model_name
        finished_at = round_.finished_at or round_.started_at
        baseline_name = find_deployed_name(session, round_.task, before=finished_at)
    if (decision := round_.promotion_decision) and decision.candidate:
        metric = decision.metric or round_.task.spec.metric
    return RoundStatus(
        number=round_.id,
        task=round_.task,
        learner=round_.learner,
        state=INTERRUPTED_STATE if is_interrupted else round_.state,
        started_at=round_.started_at,
        verdict=decision,
        model=model_name,
        compared_with=baseline_name,
        metric=metric,
    )


def format_metric_name(metric: str) -> str:
    """Return a metric's key as a capitalized name: "Lesion score" for `lesion_score`."""
    return metric.replace("_", " ").capitalize()
