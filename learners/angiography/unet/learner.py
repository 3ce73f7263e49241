"""The default learner: one U-Net for stenoses, vessels and segments."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, ClassVar

from learners.angiography.unet.predictor import UNetPredictor
from learners.angiography.unet.settings import UNetSettings
from learners.batches import iterate_batches
from learners.errors import UserError
from learners.inference.onnx_model import export_onnx
from learners.metrics.frame_scores import score_frame
from learners.metrics.gate import compute_gate_ratios, compute_metric
from learners.protocol import Example, Run
from learners.shapes import get_size_hw
from learners.tasks import Task
from learners.transforms.projective import RandomProjective

if TYPE_CHECKING:
    from torch import nn

    from learners.training.loop import TrainingConfig

HEAD_TASKS = (Task.STENOSIS, Task.VESSELS, Task.SEGMENTS)
FULL_LEARNING_RATE = 1.5e-3


@dataclass(frozen=True)
class UNetLearner:
    """Trains the U-Net.

    Attributes:
        imagenet: Download ImageNet weights for the encoder when training from scratch.
        mirror: Average each prediction with that of the flipped frame.
        projective: The geometric augmentation.
        frame_px: The size to which a frame's longer side is scaled; by default the starting
            model's.
        backbone: The timm model that is the encoder when training from scratch.
    """

    makes_pseudo_labels: ClassVar[bool] = True

    imagenet: bool = False
    mirror: bool = False
    projective: RandomProjective = field(default_factory=RandomProjective)
    frame_px: int | None = None
    backbone: str | None = None

    def load(self, folder: Path) -> UNetPredictor:
        """Load the model in the directory `folder`."""
        return UNetPredictor(folder, mirror=self.mirror)

    def fit(self, examples: Sequence[Example], task: Task, start: Path | None, run: Run) -> None:
        """Train every head that `examples` have labels for, and write the model to `run.folder`.

        The other heads of `start` are held by its own outputs on each crop. Examples that no
        reader has annotated make up half of each batch, with online pseudo-labels.
        """
        from learners.angiography.unet.crops import CropSampler
        from learners.angiography.unet.pseudo_labels import SemiSupervisedLoss
        from learners.angiography.unet.retention import FrozenTeacher
        from learners.angiography.unet.unlabelled_crops import CropPairSampler
        from learners.training.loop import EmaTeacher, LossFunction, SampleFunction, train

        base_settings = self._get_base_settings(start)
        network = self._build_network(base_settings, start, run.seed)
        config = _build_training_config(base_settings, sum(example.is_read for example in examples))
        settings = record_training(base_settings, examples, 0)
        teacher = EmaTeacher(network)
        frozen_teacher = FrozenTeacher(network, set(base_settings.tasks) - {task})
        loss_function: LossFunction = frozen_teacher.compute_loss
        create_sampler = partial(
            CropSampler, frame_px=settings.frame_px, projective=self.projective
        )
        sampler: SampleFunction = create_sampler(examples)
        labelled = [example for example in examples if example.is_read]
        unlabelled = [example for example in examples if not example.is_read]
        crops_per_sample = 2 if labelled and unlabelled else 1
        if labelled and unlabelled:
            sampler = CropPairSampler(create_sampler(labelled), create_sampler(unlabelled))
            loss_function = SemiSupervisedLoss(
                teacher,
                settings.tasks,
                frozen_teacher,
                needs_warmup=task not in base_settings.tasks,
            )
        score_network = partial(_score_network, settings, task, run.validation_examples)
        sample_count = train(
            network,
            sampler,
            loss_function,
            config.group_samples(crops_per_sample),
            run,
            score_network=score_network if run.validation_examples else None,
            teacher=teacher,
        )
        settings = record_training(base_settings, examples, crops_per_sample * sample_count)
        write_unet(network, settings, run.folder)

    def write_untrained(self, model_directory: Path, seed: int) -> None:
        """Write a model that predicts no regions, but has embeddings and can be trained."""
        model_directory.mkdir(parents=True, exist_ok=True)
        settings = self._get_base_settings(None)
        write_unet(self._build_network(settings, None, seed), settings, model_directory)

    def _get_base_settings(self, start: Path | None) -> UNetSettings:
        settings = UNetSettings.read(start) if start else UNetSettings(encoder=self.backbone)
        return settings.model_copy(update={"frame_px": self.frame_px or settings.frame_px})

    def _build_network(self, settings: UNetSettings, start: Path | None, seed: int) -> nn.Module:
        import torch

        from learners.angiography.unet.network import ENCODER, UNet
        from learners.inference.weights import load_weights

        encoder = settings.encoder or ENCODER
        if settings.encoder and not start:
            _validate_encoder(encoder, settings.frame_px)
        torch.manual_seed(seed)
        if start:
            return load_weights(UNet(encoder), start)
        return UNet(encoder, imagenet=self.imagenet)


def _validate_encoder(encoder: str, frame_px: int) -> None:
    """Raise a `UserError` unless a U-Net can be built on the timm model `encoder`."""
    import timm
    import torch

    from learners.angiography.unet.network import UNet

    if not timm.is_model(encoder):
        raise UserError(f"--backbone {encoder!r} is not the name of a timm model")
    try:
        with torch.no_grad():
            maps = UNet(encoder).eval()(torch.zeros(1, 1, frame_px, frame_px)).maps
        is_usable = maps.shape[-1] * 2 == frame_px
    except RuntimeError, ValueError, TypeError, AssertionError:
        is_usable = False
    if not is_usable:
        raise UserError(
            f"--backbone {encoder!r} cannot be a U-Net's encoder, which needs feature maps at "
            "strides of 4, 8, 16 and 32 for any input size; try resnet18 or convnext_tiny"
        )


def _score_network(
    settings: UNetSettings, task: Task, examples: Sequence[Example], network: nn.Module
) -> float:
    """Return the promotion gate's metric of `network` on `examples`, as it would be served."""
    scores = []
    with TemporaryDirectory() as directory:
        write_unet(network, settings, Path(directory))
        predictor = UNetPredictor(Path(directory))
        for batch in iterate_batches(examples):
            images = [example.load() for example in batch]
            suggestions = predictor.predict(images, task)
            scores += [
                score_frame(task, suggestion.regions, example.labels[task], get_size_hw(image))
                for suggestion, example, image in zip(suggestions, batch, images, strict=True)
            ]
    return compute_metric(compute_gate_ratios(task, scores))


def write_unet(network: nn.Module, settings: UNetSettings, model_directory: Path) -> None:
    """Write the weights, the ONNX model and `settings` to `model_directory`."""
    import torch

    from learners.inference.weights import save_weights

    save_weights(network, model_directory)
    example_input = torch.zeros(1, 1, settings.frame_px, settings.frame_px)
    export_onnx(
        network, example_input, model_directory / "model.onnx", ("maps", "segments", "embedding")
    )
    settings.write(model_directory)


def _build_training_config(base: UNetSettings, frame_count: int) -> TrainingConfig:
    """Limit the update by this run's frames and samples, relative to the base model's."""
    from learners.training.loop import TrainingConfig

    max_update_scale = min(1, frame_count / base.frames_learned) if base.frames_learned else 1
    return TrainingConfig(
        FULL_LEARNING_RATE,
        freeze_batch_norm=max_update_scale < 0.5,
        prior_sample_count=base.samples_learned,
        max_update_scale=max_update_scale,
    )


def _get_labelled_tasks(example: Example) -> set[Task]:
    """Return the tasks with labels. Segment labels also label the vessels."""
    return set(example.labels) | ({Task.VESSELS} if Task.SEGMENTS in example.labels else set())


def record_training(
    base_settings: UNetSettings, examples: Sequence[Example], sample_count: int
) -> UNetSettings:
    """Return `base_settings` with the tasks, frames and samples of one more training run."""
    trained_tasks = set(base_settings.tasks).union(*map(_get_labelled_tasks, examples))
    update = {
        "tasks": tuple(head for head in HEAD_TASKS if head in trained_tasks),
        "frames_learned": max(
            base_settings.frames_learned, sum(example.is_read for example in examples)
        ),
        "samples_learned": base_settings.samples_learned + sample_count,
    }
    return base_settings.model_copy(update=update)
