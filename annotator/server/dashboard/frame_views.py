"""A frame as the dashboard displays it: its annotations and a prediction, as SVG overlays."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import cv2
from sqlalchemy.orm import Session

from annotator.imaging.records import Split
from annotator.ingestion.frames import get_short_name
from annotator.overlays.drawing import extract_contours
from annotator.store.queries import frame_browser
from annotator.store.queries.annotations import get_regions
from annotator.store.queries.frame_browser import LabelState
from annotator.store.tables import (
    Annotation,
    Consensus,
    Frame,
    Outcome,
    QueueItem,
    ServedPrediction,
)
from learners.regions import Author, Region, Regions
from learners.shapes import Image
from learners.tasks import SEGMENT_NAMES, STENOSIS, Task

THUMBNAIL_SIZE_PX = 384


class LayerKind(StrEnum):
    """Whose regions a layer holds. Each value is a CSS class."""

    LABEL = "label"
    """The annotation that training and exports use."""
    OTHER_ANNOTATION = "other"
    PREDICTION = "prediction"


@dataclass(frozen=True)
class Outline:
    """A region as the data of an SVG path, in frame pixels, with its caption."""

    path: str
    caption: str


@dataclass(frozen=True)
class Layer:
    """The regions of one annotation or prediction. `author` is its reader or its model."""

    kind: LayerKind
    author: str
    outlines: list[Outline]
    annotation: Annotation | None = None


@dataclass(frozen=True)
class FrameView:
    """A frame with its layers. A held-out frame has no prediction and no model-made caption."""

    frame: Frame
    state: LabelState
    layers: list[Layer]
    queue_item: QueueItem | None

    @property
    def is_held_out(self) -> bool:
        return self.frame.split is not Split.TRAIN

    @property
    def patient_name(self) -> str | None:
        """The displayed prefix of the patient's pseudonym, or None if the patient is unknown."""
        patient_id = self.frame.series.patient_id
        return patient_id and get_short_name(patient_id)

    @property
    def annotations(self) -> list[Annotation]:
        return [layer.annotation for layer in self.layers if layer.annotation]

    @property
    def can_requeue(self) -> bool:
        """Whether a curator may ask for an adjudication. Held-out frames are never selected."""
        is_waiting = self.queue_item is not None and self.queue_item.is_waiting
        return bool(self.annotations) and not (self.is_held_out or is_waiting)

    def count_outcomes(self, annotation: Annotation) -> Counter[Outcome]:
        """Count what its reader did with the prediction. A held-out frame does not reveal it."""
        is_assisted = annotation.prediction_id is not None and not annotation.is_adjudication
        return Counter(annotation.outcomes.values() if is_assisted and not self.is_held_out else ())

    def add_prediction(self, author: str, regions: Regions) -> FrameView:
        """Return a copy with a layer of predicted `regions`, unless the frame is held out."""
        if self.is_held_out:
            return self
        layer = Layer(LayerKind.PREDICTION, author, _build_outlines(regions, is_held_out=False))
        return replace(self, layers=[*self.layers, layer])


def load_frame_views(
    session: Session, task: Task, frames: Sequence[Frame], *, with_predictions: bool
) -> list[FrameView]:
    """Return a view of each of `frames`, which are at most a page.

    Args:
        with_predictions: Whether to add the prediction that a reader was, or would be, shown.
    """
    frame_ids = [frame.id for frame in frames]
    annotations = frame_browser.list_frame_annotations(session, task, frame_ids)
    consensus_by_frame = frame_browser.get_consensus_by_frame(session, task, frame_ids)
    queue_items = frame_browser.get_latest_queue_items(session, task, frame_ids)
    views = []
    for frame in frames:
        consensus = consensus_by_frame.get(frame.id)
        layers = [
            _build_annotation_layer(annotation, frame, consensus)
            for annotation in annotations
            if annotation.frame_id == frame.id
        ]
        state = LabelState.from_consensus(consensus)
        views.append(FrameView(frame, state, layers, queue_items.get(frame.id)))
    if not with_predictions:
        return views
    predictions = frame_browser.list_model_predictions(session, task, frame_ids)
    return [_add_served_prediction(view, predictions) for view in views]


def encode_thumbnail(image: Image) -> bytes:
    """Return `image` as a JPEG whose longer side is at most `THUMBNAIL_SIZE_PX`."""
    scale = min(1, THUMBNAIL_SIZE_PX / max(image.shape))
    size_wh = [max(1, round(length * scale)) for length in image.shape[::-1]]
    thumbnail = cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", thumbnail, (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes()


def _add_served_prediction(view: FrameView, predictions: Sequence[ServedPrediction]) -> FrameView:
    """Add the latest of the predictions that the frame's readers saw, or if unread, of any."""
    seen_ids = {annotation.prediction_id for annotation in view.annotations}
    for prediction in reversed(predictions):
        if prediction.frame_id == view.frame.id and (prediction.id in seen_ids or not seen_ids):
            regions = tuple(prediction.regions.values())
            return view.add_prediction(str(prediction.model_name), regions)
    return view


def _build_annotation_layer(
    annotation: Annotation, frame: Frame, consensus: Consensus | None
) -> Layer:
    is_label = consensus is not None and consensus.annotation_id == annotation.id
    outlines = _build_outlines(get_regions(annotation), is_held_out=frame.split is not Split.TRAIN)
    kind = LayerKind.LABEL if is_label else LayerKind.OTHER_ANNOTATION
    return Layer(kind, annotation.reader, outlines, annotation)


def _build_outlines(regions: Regions, *, is_held_out: bool) -> list[Outline]:
    return [
        Outline(_format_path(region), _describe_region(region, is_held_out=is_held_out))
        for region in regions
    ]


def _format_path(region: Region) -> str:
    return "".join(
        f"M{' '.join(f'{x:.1f},{y:.1f}' for x, y in contour.tolist())}Z"
        for contour in extract_contours(region.shape)
    )


def _describe_region(region: Region, *, is_held_out: bool) -> str:
    if region.label in SEGMENT_NAMES:
        return SEGMENT_NAMES[region.label]
    if region.label != STENOSIS:
        return region.label
    parts = ["stent" if region.is_stent else STENOSIS]
    if region.segment and region.segment_author is Author.PERSON:
        parts.append(str(region.segment_name))
    elif region.segment and not is_held_out:
        parts.append(f"{region.segment_name} (predicted)")
    if region.reader_percent is not None:
        parts.append(f"{region.reader_percent:.0f}%")
    elif region.grade:
        parts.append(region.grade.caption)
    elif region.measurement and not is_held_out:
        parts.append(f"{region.measurement.percent:.0f}% (measured)")
    return ", ".join(parts)
