"""Large teacher U-Nets, and a student that is small enough to serve.

The teachers label each augmented crop online, so the student gets soft targets for every head,
also where a frame has no label for it. A third of the crops are elastically deformed, which narrows
and widens their vessels into lesions that no data set has.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.distilled.samples import IN_BOX, Sampler
from learners.angiography.unet.crops import MIN_VESSEL_COVERAGE, UNKNOWN
from learners.angiography.unet.loss import compute_head_loss
from learners.angiography.unet.network import ENCODER, UNet
from learners.angiography.unet.postprocessing import SEGMENT_LOGIT_STRIDE
from learners.inference.device import get_device_name
from learners.inference.model_settings import WEIGHTS_FILE
from learners.inference.weights import load_weights, save_weights
from learners.protocol import Run
from learners.training.loop import LossFunction, TrainingConfig, train

TEACHER_WEIGHT = 0.7
"""The teachers' weight in a target that also has a label."""
DEFORMATION_CELL_PX = 24
DEFORMATION_PX = 3.5
MIN_VESSEL_PROBABILITY = 0.35


@dataclass(frozen=True)
class NetworkConfig:
    """A U-Net on the ImageNet weights of timm's `encoder`, and how it is trained."""

    encoder: str
    decoder_widths: tuple[int, ...]
    drop_path_rate: float
    training_config: TrainingConfig
    step_count: int

    def build_network(self, *, imagenet: bool = False) -> UNet:
        network = UNet(self.encoder, self.decoder_widths, self.drop_path_rate, imagenet=imagenet)
        if get_device_name() == "cuda":
            network.compile(dynamic=False)
        return network

    def load_network(self, directory: Path) -> nn.Module:
        return load_weights(self.build_network(), directory).to(get_device_name()).eval()


_TEACHER_WIDTHS = (32, 64, 96, 128, 192)
TEACHERS = (
    NetworkConfig(
        "convnext_tiny.fb_in22k_ft_in1k", _TEACHER_WIDTHS, 0.2, TrainingConfig(4e-4, 24), 5000
    ),
    NetworkConfig(
        "tf_efficientnetv2_s.in21k_ft_in1k", _TEACHER_WIDTHS, 0.2, TrainingConfig(8e-4, 24), 5000
    ),
)
STUDENT = NetworkConfig(ENCODER, (16, 32, 64, 80, 96), 0.05, TrainingConfig(3e-3, 36, 0.03), 20000)


def train_teacher(config: NetworkConfig, sampler: Sampler, run: Run) -> None:
    """Write the teacher's weights to `run.folder`, unless they are there already."""
    _train_network(config, sampler, compute_supervised_loss, run)


def train_student(
    config: NetworkConfig, teachers: Sequence[nn.Module], sampler: Sampler, run: Run
) -> None:
    """Write the student's weights to `run.folder`, unless they are there already."""
    _train_network(config, sampler, partial(_compute_student_loss, teachers), run)


def _train_network(config: NetworkConfig, sampler: Sampler, loss: LossFunction, run: Run) -> None:
    if not (run.folder / WEIGHTS_FILE).exists():
        torch.manual_seed(run.seed)
        network = config.build_network(imagenet=True)
        train(network, sampler, loss, config.training_config, run)
        save_weights(network, run.folder)


def compute_supervised_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    images, maps, segments = batch
    heads = network(images)
    return compute_head_loss(heads, resolve_boxes(maps, heads.maps.detach().sigmoid()), segments)


def _compute_student_loss(
    teachers: Sequence[nn.Module], student: nn.Module, batch: Sequence[Tensor]
) -> Tensor:
    images, maps, segments = add_teacher_targets(teachers, deform_batch(batch))
    return compute_head_loss(student(images), maps, segments)


def resolve_boxes(maps: Tensor, probabilities: Tensor) -> Tensor:
    """Replace `IN_BOX` by 1 where `probabilities` has a vessel, and by `UNKNOWN` elsewhere."""
    is_vessel = probabilities[:, 1:] > MIN_VESSEL_PROBABILITY
    return torch.where(maps == IN_BOX, torch.where(is_vessel, 1.0, UNKNOWN), maps)


def deform_batch(batch: Sequence[Tensor]) -> Sequence[Tensor]:
    """Deform the first third of the batch by a smooth random field, and discard its labels.

    A crop without vessels keeps its labels, which no deformation changes.
    """
    images, maps, segments = (part.clone() for part in batch)
    count, size_px = len(images) // 3, images.shape[-1]
    cell_count = size_px // DEFORMATION_CELL_PX
    field = images.new_empty(count, 2, cell_count, cell_count).normal_()
    field *= images.new_empty(count, 1, 1, 1).uniform_(0, 2 * DEFORMATION_PX / size_px)
    centres = (2 * torch.arange(size_px, device=images.device) + 1) / size_px - 1
    grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"))
    grid = grid + functional.interpolate(field, (size_px, size_px), mode="bicubic")
    images[:count] = functional.grid_sample(
        images[:count], grid.permute(0, 2, 3, 1), "bicubic", "border", align_corners=False
    )
    has_vessels = (maps[:count] != 0).flatten(1).any(1)
    maps[:count].masked_fill_(has_vessels[:, None, None, None], UNKNOWN)
    segments[:count] = UNKNOWN
    return images, maps, segments


@torch.no_grad()
def add_teacher_targets(teachers: Sequence[nn.Module], batch: Sequence[Tensor]) -> Sequence[Tensor]:
    """Blend the teachers' mean prediction into the labels, and fill the unknown targets with it."""
    images, maps, segments = batch
    outputs = [teacher(images) for teacher in teachers]
    probabilities = torch.stack([heads.maps.float().sigmoid() for heads in outputs]).mean(0)
    classes = torch.stack([heads.segments.float().softmax(1) for heads in outputs]).mean(0)
    is_vessel = (
        functional.avg_pool2d(probabilities[:, 1], SEGMENT_LOGIT_STRIDE) > MIN_VESSEL_COVERAGE
    )
    maps = resolve_boxes(maps, probabilities)
    return (
        images,
        torch.where(maps == UNKNOWN, probabilities, maps.lerp(probabilities, TEACHER_WEIGHT)),
        torch.where((segments == UNKNOWN) & is_vessel, classes.argmax(1), segments),
    )
