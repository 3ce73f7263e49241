"""Online pseudo-labels: the EMA network labels each unlabelled frame for the step that uses it."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from learners.angiography.unet.crops import MIN_VESSEL_COVERAGE, UNKNOWN
from learners.angiography.unet.loss import compute_head_loss
from learners.angiography.unet.network import UNetHeads
from learners.angiography.unet.postprocessing import SEGMENT_LOGIT_STRIDE
from learners.angiography.unet.retention import MAP_TASKS, FrozenTeacher
from learners.tasks import Task
from learners.training.loop import EmaTeacher

BACKGROUND_THRESHOLDS = (0.25, 0.45)
FOREGROUND_THRESHOLDS = (0.5, 0.6)
"""For stenoses and vessels. A probability between a head's two thresholds is ignored. Each band is
centred on the threshold at which the predicted area equals the true one. A lower band makes the
foreground grow at every step, and a higher one leaves only background."""
MIN_PROPAGATED_PROBABILITY = 0.05
MIN_SEGMENT_PROBABILITY = 0.6
CUTMIX_PROBABILITY = 0.5
CUTMIX_SIZE_RANGE = (0.3, 0.7)
WARMUP_FRACTION = 0.25
"""The part of the budget in which an untrained head learns from the annotations alone."""


class SemiSupervisedLoss:
    """The U-Net's loss on a batch from a `CropPairSampler`. Its two halves weigh the same.

    Args:
        tasks: The heads that get pseudo-labels.
        frozen_teacher: Completes the labelled crops' targets.
        needs_warmup: Whether `teacher` has not been trained for the round's task.
    """

    def __init__(
        self,
        teacher: EmaTeacher,
        tasks: Collection[Task],
        frozen_teacher: FrozenTeacher,
        *,
        needs_warmup: bool,
    ) -> None:
        self._teacher = teacher
        self._tasks = tasks
        self._frozen_teacher = frozen_teacher
        self._warmup_fraction = WARMUP_FRACTION if needs_warmup else 0

    def __call__(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        if self._teacher.spent_fraction < self._warmup_fraction:
            return self._frozen_teacher.compute_loss(network, batch[:3])
        images, maps, segments, *unlabelled = batch
        targets = self._frozen_teacher.complete_targets(images, maps, segments)
        crops, *pseudo_targets = apply_cutmix(self.add_pseudo_labels(unlabelled))
        heads, count = network(torch.cat([images, crops])), len(images)
        return (
            compute_head_loss(UNetHeads(*(head[:count] for head in heads)), *targets)
            + compute_head_loss(UNetHeads(*(head[count:] for head in heads)), *pseudo_targets)
        ) / 2

    @torch.no_grad()
    def add_pseudo_labels(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        """Turn a batch of `UnlabelledCrop`s into a batch of `Crop`s."""
        images, propagated_maps, propagated_segments, frames, grid = batch
        heads = self._teacher.network(frames)
        probabilities = _sample_at(heads.maps.float().sigmoid(), grid)
        maps = threshold_probabilities(probabilities, propagated_maps)
        maps[:, [task not in self._tasks for task in MAP_TASKS]] = UNKNOWN
        if Task.SEGMENTS not in self._tasks:
            return images, maps, propagated_segments
        coarse_grid = functional.avg_pool2d(grid.movedim(3, 1), SEGMENT_LOGIT_STRIDE).movedim(1, 3)
        confidence, classes = _sample_at(heads.segments.float().softmax(1), coarse_grid).max(1)
        coverage = functional.avg_pool2d((maps[:, 1] == 1).float(), SEGMENT_LOGIT_STRIDE)
        is_propagated = propagated_segments != UNKNOWN
        is_known = is_propagated | (confidence > MIN_SEGMENT_PROBABILITY)
        classes = torch.where(is_propagated, propagated_segments, classes)
        return images, maps, classes.where(is_known & (coverage > MIN_VESSEL_COVERAGE), UNKNOWN)


def threshold_probabilities(probabilities: Tensor, propagated_maps: Tensor) -> Tensor:
    """Return targets of 0, 1 or `UNKNOWN` from the teacher's `probabilities`, which may be NaN.

    A reader's regions, propagated from another frame, take precedence. They are foreground unless
    the teacher rules that out, and the rest of their frame is background.
    """
    background, foreground = (
        probabilities.new_tensor(thresholds)[:, None, None]
        for thresholds in (BACKGROUND_THRESHOLDS, FOREGROUND_THRESHOLDS)
    )
    is_propagated = propagated_maps != UNKNOWN
    is_background = torch.where(is_propagated, propagated_maps == 0, probabilities < background)
    is_foreground = torch.where(
        is_propagated,
        (propagated_maps > 0.5) & (probabilities >= MIN_PROPAGATED_PROBABILITY),
        probabilities > foreground,
    )
    return torch.where(is_foreground, 1.0, torch.where(is_background, 0.0, UNKNOWN))


def apply_cutmix(batch: Sequence[Tensor]) -> Sequence[Tensor]:
    """Paste a random box of the previous crop, with its targets, into some `Crop`s of `batch`."""
    cell_count = batch[-1].shape[-1]
    sizes = torch.empty(len(batch[0]), 2, 1).uniform_(*CUTMIX_SIZE_RANGE)
    sizes *= torch.rand(len(sizes), 1, 1) < CUTMIX_PROBABILITY
    offsets = (torch.arange(cell_count) + 0.5) / cell_count - torch.rand_like(sizes) * (1 - sizes)
    rows, columns = ((offsets >= 0) & (offsets < sizes)).to(batch[0].device).unbind(1)
    boxes = (rows[:, :, None] & columns[:, None]).float()[:, None]
    mixed = []
    for tensor in batch:
        is_in_box = functional.interpolate(boxes, tensor.shape[-2:]) > 0
        is_in_box = is_in_box if tensor.ndim == is_in_box.ndim else is_in_box[:, 0]
        mixed.append(torch.where(is_in_box, tensor.roll(1, 0), tensor))
    return mixed


def _sample_at(values: Tensor, grid: Tensor) -> Tensor:
    """Interpolate `values` at `grid`. The result is 0 outside them, and NaN where `grid` is."""
    samples = functional.grid_sample(values, grid.nan_to_num(), align_corners=False)
    return samples.masked_fill(grid[:, None, ..., 0].isnan(), torch.nan)
