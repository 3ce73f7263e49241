"""Training a round's candidate model, and storing it with its provenance, lineage and curves."""

import hashlib
import logging
import math
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from annotator.evaluation.lineage import LINEAGE_FILE_NAME, Lineage, read_lineage
from annotator.evaluation.public_frames import copy_public_frame_hashes
from annotator.prediction.provenance import Provenance, RunConfiguration
from annotator.snapshots.content import Snapshot
from annotator.snapshots.storage import store_unless_present
from annotator.store.queries.models import get_model
from annotator.store.tables import Model, Round
from annotator.training import calibration
from annotator.training.datasets import TrainingData, load_training_data
from annotator.training.environment import describe_environment, use_deterministic_kernels
from annotator.training.plan import RoundPlan
from annotator.training.promotion import find_promotion_obstacle
from annotator.workspace import WorkspaceContext
from learners.curves import CURVE_FILE_NAME, read_curve, write_tensorboard_events
from learners.errors import UserError
from learners.protocol import CHECKPOINT_FILE, Example, Learner, Run
from learners.registry import get_learner_spec
from learners.self_training import FINISHED_MARKER_FILE, self_train
from learners.tasks import Task

MAX_CURVE_FRAME_COUNT = 100
MAX_PLATEAU_FRAME_COUNT = 300
MAX_PLATEAU_FRAME_FRACTION = 0.4
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RoundInputs:
    """A round, and what it trains with."""

    round_: Round
    plan: RoundPlan
    learner: Learner
    snapshot: Snapshot


def train_candidate(workspace: WorkspaceContext, inputs: RoundInputs, run: Run) -> Model:
    """Train the round's model into the workspace's models directory, unless it is there.

    Returns:
        The model's database row, which has not been stored yet.
    """
    round_ = inputs.round_
    name = round_.model_name
    model_directory = workspace.models_directory / name
    if not model_directory.exists():
        student_directory = _train_student(workspace, inputs, run)
        _delete_training_state(student_directory)
        student_directory.rename(model_directory)
    return Model(
        name=name, task=round_.task, learner=round_.learner, directory=name, parent=round_.parent
    )


def _train_student(workspace: WorkspaceContext, inputs: RoundInputs, run: Run) -> Path:
    """Return the directory, under `run.folder`, of the trained and calibrated model."""
    run.progress("preparing", 0)
    round_ = inputs.round_
    start_directory = _get_start_directory(workspace, inputs)
    parent_lineage = read_lineage(workspace, start_directory)
    held_out = _select_held_out_frames(workspace, inputs, parent_lineage)
    data = _load_round_data(workspace, inputs, run.seed, held_out)
    if obstacle := find_promotion_obstacle(workspace, round_.task):
        log.warning("%s cannot be promoted: %s", round_.model_name, obstacle)
    # The checkpoint of a resumed round has seen the frames that its earlier attempts recorded.
    is_resumed = (run.folder / LINEAGE_FILE_NAME).exists()
    lineage = read_lineage(workspace, run.folder) if is_resumed else parent_lineage
    lineage = lineage.extend(data.frames, [frame for frame, _ in held_out])
    lineage.write(run.folder)

    run = replace(run, validation_examples=_build_validation_examples(workspace, inputs, held_out))
    student_directory = _fit(workspace, inputs, data, start_directory, run)
    _keep_curves(run.folder, student_directory)
    provenance = _build_provenance(workspace, inputs, data, start_directory, run)
    completed_steps = _count_completed_steps(student_directory)
    provenance.model_copy(update={"completed_steps": completed_steps}).write(student_directory)
    lineage.write(student_directory)
    if start_directory:
        copy_public_frame_hashes(start_directory, student_directory)
    if held_out and _has_thresholds(round_):
        calibration.calibrate_model(workspace, student_directory, held_out, run.progress)
    return student_directory


def _fit(
    workspace: WorkspaceContext,
    inputs: RoundInputs,
    data: TrainingData,
    start_directory: Path | None,
    run: Run,
) -> Path:
    learner = inputs.learner
    with workspace.cluster.connect() as is_connected, use_deterministic_kernels(run.budget):
        if is_connected:
            from annotator.distributed.learner import DistributedLearner

            learner = DistributedLearner(learner)
        return self_train(learner, data.examples, inputs.round_.task, start_directory, run)


def _get_start_directory(workspace: WorkspaceContext, inputs: RoundInputs) -> Path | None:
    round_ = inputs.round_
    if round_.parent is None:
        return None if inputs.plan.is_from_scratch else get_learner_spec(round_.learner).starter
    with workspace.sessions() as session:
        return workspace.models_directory / get_model(session, round_.parent).directory


def _has_thresholds(round_: Round) -> bool:
    return round_.learner == "unet" and round_.task is Task.STENOSIS


def _select_held_out_frames(
    workspace: WorkspaceContext, inputs: RoundInputs, parent_lineage: Lineage
) -> calibration.AnnotatedFrames:
    """Return the training patients that fit thresholds and detect a plateau, if either is done."""
    round_, until_plateau = inputs.round_, inputs.plan.until_plateau
    if not (until_plateau or _has_thresholds(round_)):
        return []
    labelled = inputs.snapshot.list_labelled_frames(workspace, round_.task)
    select = partial(calibration.select_calibration_frames, workspace, labelled, parent_lineage)
    held_out = select()
    if until_plateau and not (held_out := held_out or select(MAX_PLATEAU_FRAME_FRACTION)):
        raise UserError(
            f"--until-plateau needs {calibration.MIN_REGION_COUNT} regions of "
            f"{calibration.MIN_PATIENT_COUNT} patients in {MAX_PLATEAU_FRAME_FRACTION:.0%} of the "
            "read training frames, which the starting model must not have trained on; "
            "read more, or use --from starter"
        )
    return held_out


def _load_round_data(
    workspace: WorkspaceContext,
    inputs: RoundInputs,
    seed: int,
    held_out: calibration.AnnotatedFrames,
) -> TrainingData:
    round_ = inputs.round_
    data = load_training_data(
        workspace,
        round_.task,
        round_.minutes,
        seed,
        snapshot=inputs.snapshot,
        self_trains=get_learner_spec(round_.learner).self_trains,
        held_out_group_ids={frame.split_group_id for frame, _ in held_out},
    )
    if not any(example.is_read for example in data.examples):
        raise UserError(
            f"no training frame has a {round_.task} reading yet, so there is nothing to learn"
        )
    return data


def _build_validation_examples(
    workspace: WorkspaceContext, inputs: RoundInputs, held_out: calibration.AnnotatedFrames
) -> list[Example]:
    max_count = MAX_PLATEAU_FRAME_COUNT if inputs.plan.until_plateau else MAX_CURVE_FRAME_COUNT
    return [
        Example(workspace.create_frame_loader(frame), {inputs.round_.task: regions})
        for frame, regions in held_out[:: max(1, math.ceil(len(held_out) / max_count))]
    ]


def _keep_curves(run_directory: Path, student_directory: Path) -> None:
    """Copy the teacher's curves into the student's directory, and write all for TensorBoard."""
    for path in list(run_directory.glob(f"teacher/**/{CURVE_FILE_NAME}")):
        target = student_directory / path.relative_to(run_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)
    write_tensorboard_events(student_directory)


def _count_completed_steps(model_directory: Path) -> int | None:
    curves = [read_curve(path.parent) for path in model_directory.rglob(CURVE_FILE_NAME)]
    return sum(curve[-1].step for curve in curves if curve) or None


def _build_provenance(
    workspace: WorkspaceContext,
    inputs: RoundInputs,
    data: TrainingData,
    start_directory: Path | None,
    run: Run,
) -> Provenance:
    round_, plan = inputs.round_, inputs.plan
    return Provenance(
        learner=round_.learner,
        tasks=(round_.task,),
        parent=round_.parent,
        seed=run.seed,
        minutes=round_.minutes,
        options=round_.options,
        readings=data.annotation_ids,
        unread_frames=data.unlabelled_frame_ids,
        snapshot=plan.snapshot or store_unless_present(workspace, inputs.snapshot),
        snapshot_hash=inputs.snapshot.content_hash,
        start_hash=_hash_start_weights(start_directory, round_),
        steps=plan.steps,
        configuration=RunConfiguration(
            learning_rate=plan.learning_rate,
            until_plateau=plan.until_plateau,
            pseudo_labels=workspace.settings.pseudo_labels,
        ),
        environment=describe_environment(is_on_cluster=bool(workspace.cluster.address)),
    )


def _hash_start_weights(start_directory: Path | None, round_: Round) -> str | None:
    """Return the SHA-256 of the starting model's weights or of the `weights` file, if any."""
    weights_path = Path(str(round_.options.get("weights", "")))
    paths = sorted(start_directory.rglob("*.safetensors")) if start_directory else [weights_path]
    contents = [path.read_bytes() for path in paths if path.is_file()]
    return hashlib.sha256(b"".join(contents)).hexdigest() if contents else None


def _delete_training_state(model_directory: Path) -> None:
    (model_directory / CHECKPOINT_FILE).unlink(missing_ok=True)
    (model_directory / FINISHED_MARKER_FILE).unlink(missing_ok=True)
    for path in list(model_directory.rglob("*.partial")):
        path.unlink(missing_ok=True)
