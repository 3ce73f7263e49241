"""Holding the heads that a round has no labels for, by distillation from the starting network."""

import copy
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from learners.angiography.unet.crops import MIN_VESSEL_COVERAGE, UNKNOWN
from learners.angiography.unet.loss import compute_head_loss
from learners.tasks import Task

MAP_TASKS = (Task.STENOSIS, Task.VESSELS)


class FrozenTeacher:
    """A frozen copy of `network`, whose outputs are the targets where labels are missing.

    Args:
        held_tasks: The heads that `network` was trained for, and that must not be forgotten.
    """

    def __init__(self, network: nn.Module, held_tasks: Collection[Task]) -> None:
        self._teacher = copy.deepcopy(network).eval().requires_grad_(False)
        self._held_tasks = held_tasks

    def compute_loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """Return the loss of `network` on a batch of `Crop`s, with completed targets."""
        images, maps, segments = batch
        return compute_head_loss(network(images), *self.complete_targets(images, maps, segments))

    @torch.no_grad()
    def complete_targets(
        self, images: Tensor, maps: Tensor, segments: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the targets of a batch of `Crop`s, with those of the held heads filled in."""
        if not self._held_tasks:
            return maps, segments
        heads = self._teacher.to(images.device)(images)
        is_held = torch.tensor([task in self._held_tasks for task in MAP_TASKS], device=maps.device)
        is_missing = is_held[:, None, None] & (maps == UNKNOWN)
        maps = torch.where(is_missing, heads.maps.float().sigmoid(), maps)
        if Task.SEGMENTS not in self._held_tasks:
            return maps, segments
        vessels = maps[:, MAP_TASKS.index(Task.VESSELS)]
        coverage = functional.adaptive_avg_pool2d((vessels > 0.5).float(), segments.shape[-1])
        has_no_segments = (segments == UNKNOWN).all(dim=(1, 2), keepdim=True)
        is_missing = has_no_segments & (coverage > MIN_VESSEL_COVERAGE)
        return maps, torch.where(is_missing, heads.segments.argmax(dim=1), segments)
