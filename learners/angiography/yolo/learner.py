"""SSASS's learner: YOLO instance segmentation with projective augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from learners.angiography.contours import MAX_POLYGON_POINTS, trace_largest_component
from learners.angiography.unet.crops import CropSampler
from learners.angiography.unet.postprocessing import MAX_SEGMENT_POINTS
from learners.inference.model_settings import ModelSettings
from learners.inference.onnx_model import export_onnx
from learners.inference.runtime import open_runtime, sigmoid
from learners.metrics.frame_scores import filter_positives
from learners.protocol import Example, Run
from learners.regions import Region, Suggestion
from learners.shapes import Float32Array, Image
from learners.tasks import Task
from learners.transforms.intensity import preprocess_image
from learners.transforms.projective import RandomProjective

if TYPE_CHECKING:
    from learners.angiography.yolo.network import YoloNetwork

MAX_INSTANCE_COUNT = 24
MASK_STRIDE = 2
DOUBTFUL_SCORE_FRACTION = 0.25
MIN_SCORE_THRESHOLD = 0.01
CALIBRATION_FRAME_COUNT = 64


class YoloSettings(ModelSettings):
    """A YOLO model's `settings.json`.

    Attributes:
        least_score: The minimum score of a suggestion, and of a pseudo-label.
        overlap_iou: The IoU threshold of non-maximum suppression.
    """

    architecture: str
    labels: tuple[str, ...]
    frame_px: int
    least_score: float = 0.2
    overlap_iou: float = 0.3

    def replace_score_threshold(self, score: float) -> YoloSettings:
        """Return a copy with `score` as its `least_score`."""
        return self.model_copy(update={"least_score": score})

    def build_network(self) -> YoloNetwork:
        """Return an untrained network of this architecture."""
        from learners.angiography.yolo.network import YoloNetwork

        return YoloNetwork(self.architecture, len(self.labels))


@dataclass(frozen=True)
class YoloLearner:
    """Trains a YOLO segmentation model.

    Attributes:
        weights: An Ultralytics .pt file to start from, or the name of an architecture.
        frame_px: The size to which a frame's longer side is scaled.
    """

    weights: str = "yolov8n-seg"
    frame_px: int = 416

    def load(self, folder: Path) -> YoloPredictor:
        """Load the model in the directory `folder`."""
        return YoloPredictor(folder)

    def fit(self, examples: Sequence[Example], task: Task, start: Path | None, run: Run) -> None:
        """Train a model, fit its score threshold, and write it to `run.folder`."""
        import torch

        from learners.angiography.yolo.network import compute_yolo_loss, load_checkpoint
        from learners.inference.weights import load_weights, save_weights
        from learners.training.loop import TrainingConfig, train

        torch.manual_seed(run.seed)
        if start:
            settings = YoloSettings.read(start)
            network = load_weights(settings.build_network(), start)
        elif Path(self.weights).is_file():
            architecture, network = load_checkpoint(Path(self.weights), len(task.labels))
            settings = YoloSettings(
                architecture=architecture, labels=task.labels, frame_px=self.frame_px
            )
        else:
            settings = YoloSettings(
                architecture=self.weights, labels=task.labels, frame_px=self.frame_px
            )
            network = settings.build_network()
        sampler = CropSampler(examples, settings.frame_px, RandomProjective(flip_probability=0.5))
        train(
            network,
            partial(_sample_instances, sampler, task, settings),
            compute_yolo_loss,
            TrainingConfig(2e-3),
            run,
        )
        save_weights(network, run.folder)
        example_input = torch.zeros(1, 1, settings.frame_px, settings.frame_px)
        export_onnx(
            network,
            example_input,
            run.folder / "model.onnx",
            ("detections", "prototypes", "embedding"),
        )
        settings.replace_score_threshold(MIN_SCORE_THRESHOLD).write(run.folder)
        threshold = _fit_score_threshold(self.load(run.folder), examples, task)
        settings.replace_score_threshold(threshold).write(run.folder)


def _fit_score_threshold(model: YoloPredictor, examples: Sequence[Example], task: Task) -> float:
    """Return the threshold that yields as many regions as the annotations have.

    A fixed threshold would not work, because scores are low early in training.
    """
    annotated = [example for example in examples if example.is_read][:CALIBRATION_FRAME_COUNT]
    predictions = model.predict([example.load() for example in annotated], task)
    scores = sorted(
        (region.score or 0 for prediction in predictions for region in prediction.regions),
        reverse=True,
    )
    expected_count = sum(len(filter_positives(example.labels[task])) for example in annotated)
    return min(scores[: max(expected_count, 1)], default=MIN_SCORE_THRESHOLD)


def _sample_instances(
    sampler: CropSampler, task: Task, settings: YoloSettings, rng: np.random.Generator
) -> tuple[Float32Array, Float32Array, Image]:
    """Return a crop, its instances' classes and boxes, and a map of their 1-based ids."""
    image, labels = sampler.sample_labelled_crop(rng)
    size_px = sampler.crop_size_px
    objects = np.full((MAX_INSTANCE_COUNT, 5), -1, np.float32)
    instances = np.zeros((size_px, size_px), np.uint8)
    count = 0
    for region in labels.get(task, ())[:MAX_INSTANCE_COUNT]:
        mask = region.shape.to_mask((size_px, size_px))
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        is_confident = region.score is None or region.score >= settings.least_score
        if is_confident and not region.is_mild and min(width, height) > 2:
            box = np.array([left + width / 2, top + height / 2, width, height]) / size_px
            objects[count] = settings.labels.index(region.label), *box
            count += 1
            instances[mask] = count
    return image, objects, instances[::MASK_STRIDE, ::MASK_STRIDE].copy()


class YoloPredictor:
    """Runs a trained YOLO model."""

    def __init__(self, model_directory: Path) -> None:
        self.settings = YoloSettings.read(model_directory)
        self.runtime = open_runtime(model_directory, self.settings.build_network)

    def predict(self, images: Sequence[Image], task: Task) -> list[Suggestion]:
        """Return a suggestion for each of `images`."""
        if not images:
            return []
        outputs = self.runtime(
            np.stack([preprocess_image(image, self.settings.frame_px) for image in images])
        )
        suggestions, threshold = [], self.settings.least_score
        for image, detections, prototypes, embedding in zip(images, *outputs, strict=True):
            candidates = self._decode_regions(detections.T, prototypes, max(image.shape), task)
            shown = tuple(region for region in candidates if (region.score or 0) >= threshold)
            uncertainty = max(
                (4 * score * (1 - score) for region in candidates if (score := region.score)),
                default=0.0,
            )
            suggestions.append(
                Suggestion(shown, uncertainty, tuple(candidates[len(shown) :]), embedding)
            )
        return suggestions

    def _decode_regions(
        self, rows: Float32Array, prototypes: Float32Array, frame_size_px: int, task: Task
    ) -> list[Region]:
        """Return regions, best first, from rows of box, class scores and mask coefficients."""
        settings, regions = self.settings, []
        sizes, scores, mask_coefficients = np.split(
            rows[:, 2:], [2, 2 + len(settings.labels)], axis=1
        )
        boxes = np.hstack([rows[:, :2] - sizes / 2, sizes])
        best_scores = scores.max(axis=1).tolist()
        min_score = DOUBTFUL_SCORE_FRACTION * settings.least_score
        kept_rows = cv2.dnn.NMSBoxes(boxes.tolist(), best_scores, min_score, settings.overlap_iou)
        max_point_count = MAX_SEGMENT_POINTS if task is Task.SEGMENTS else MAX_POLYGON_POINTS
        for row in kept_rows[:MAX_INSTANCE_COUNT]:
            logits = np.tensordot(mask_coefficients[row], prototypes, 1)
            logits = cv2.resize(logits, (settings.frame_px // MASK_STRIDE,) * 2)
            left, top, right, bottom = (
                np.r_[boxes[row, :2], boxes[row, :2] + sizes[row]].clip(0) / MASK_STRIDE
            )
            window = slice(int(top), int(bottom) + 1), slice(int(left), int(right) + 1)
            probability = np.zeros(logits.shape, np.float32)
            probability[window] = sigmoid(logits[window])
            if polygon := trace_largest_component(
                probability, 0.5, frame_size_px / len(probability), max_point_count
            ):
                label = settings.labels[int(scores[row].argmax())]
                regions.append(Region(label, polygon, round(float(scores[row].max()), 3)))
        return regions
