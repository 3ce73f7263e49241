"""Holding out training patients from a round, and refitting the U-Net's thresholds on them."""

from collections import defaultdict
from pathlib import Path

from annotator.evaluation.lineage import Lineage, list_related_frame_keys
from annotator.prediction.suggester import Suggester
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.angiography.unet.threshold_fitting import refit_thresholds
from learners.batches import iterate_batches
from learners.metrics.frame_scores import filter_positives
from learners.protocol import ProgressCallback
from learners.regions import Regions
from learners.tasks import Task

MAX_FRAME_FRACTION = 0.2
MAX_FRAME_COUNT = 1000
MIN_REGION_COUNT = 10
MIN_PATIENT_COUNT = 3

AnnotatedFrames = list[tuple[Frame, Regions]]


def select_calibration_frames(
    workspace: WorkspaceContext,
    labelled: AnnotatedFrames,
    parent_lineage: Lineage,
    max_fraction: float = MAX_FRAME_FRACTION,
) -> AnnotatedFrames:
    """Return whole training split groups of `labelled` that no ancestor's weights were fitted on.

    The order of selection is fixed, so later rounds hold out the same groups. The result is empty
    if they have too few regions; the round then trains on every frame and keeps its thresholds.

    Args:
        max_fraction: The limit on the result, as a fraction of the labelled training frames.
    """
    trained_keys = list_related_frame_keys(workspace, parent_lineage.weights)
    frames_by_group: defaultdict[int, AnnotatedFrames] = defaultdict(list)
    for frame, regions in labelled:
        if frame.is_trainable:
            frames_by_group[frame.split_group_id].append((frame, regions))
    training_frame_count = sum(len(frames) for frames in frames_by_group.values())
    max_count = min(MAX_FRAME_COUNT, max_fraction * training_frame_count)
    selected: AnnotatedFrames = []
    for frames in sorted(frames_by_group.values(), key=lambda frames: frames[0][0].sort_key):
        is_trained = any(frame.key in trained_keys for frame, _ in frames)
        if not is_trained and len(selected) + len(frames) <= max_count:
            selected += frames
    return selected if _has_enough_regions(selected) else []


def calibrate_model(
    workspace: WorkspaceContext,
    model_directory: Path,
    frames: AnnotatedFrames,
    progress: ProgressCallback,
) -> None:
    """Predict `frames`, and rewrite the thresholds in `model_directory` to fit their labels."""
    model = Suggester(model_directory, Task.STENOSIS)
    predictions = []
    for batch in iterate_batches(frames, progress, "fitting thresholds"):
        inputs = [workspace.read_model_input(frame) for frame, _ in batch]
        predictions += model.predict_unmeasured(inputs)
    annotations = [regions for _, regions in frames]
    group_ids = [frame.split_group_id for frame, _ in frames]
    refit_thresholds(model_directory, predictions, annotations, group_ids)


def _has_enough_regions(frames: AnnotatedFrames) -> bool:
    region_count = sum(len(filter_positives(regions)) for _, regions in frames)
    group_ids = {frame.split_group_id for frame, regions in frames if filter_positives(regions)}
    return region_count >= MIN_REGION_COUNT and len(group_ids) >= MIN_PATIENT_COUNT
