"""The values that the application and Label Studio exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from learners.regions import Region
from learners.shapes import Box, SizeHW

Prompt = tuple[float, float] | Box
"""A click or a box, as fractions of the frame's width and height."""


@dataclass(frozen=True)
class PredictionPayload:
    """Regions to display on a frame.

    Attributes:
        regions: The regions by id.
        rank: The frame's queue rank. Label Studio serves the lowest first.
        reader_names: On a disputed frame, the readers who marked each region, by region id.
        image_indices: The index in the task's image list of each region that is not on the first.
    """

    regions: Mapping[str, Region]
    size_hw: SizeHW
    mm_per_px: float | None = None
    rank: int | None = None
    reader_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    image_indices: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class LsTaskPayload:
    """The data of a Label Studio task that displays one frame.

    Attributes:
        note: The text beside the frame, such as why it was queued.
        image_path: Relative to the workspace, as are the other paths.
        other_image_paths: The other frames of its cine or its neighbouring slices, by frame
            index. They follow `image_path` in the task's image list, in this order.
        banner: A warning above the note, or "" for none.
        shows_neighbours: Whether the adjacent images are displayed beside the frame.
        excluded_readers: The emails of readers whose queue must not serve the task.
    """

    queue_item_id: int
    frame_key: str
    name: str
    note: str
    image_path: Path
    frame_index: int = 0
    other_image_paths: Mapping[int, Path] = field(default_factory=dict)
    frames_per_second: float | None = None
    banner: str = ""
    shows_neighbours: bool = False
    excluded_readers: Sequence[str] = ()


@dataclass(frozen=True)
class LsAnnotation:
    """A reader's submit or skip in Label Studio.

    Attributes:
        reader: The email of the user who created it.
        items: The raw result, for `LabelControl.parse_annotation`.
        is_skipped: True for a skip, and for a copy of a prediction that nobody submitted.
        import_id: The id that it had in the import that created it, if any.
        editor: The email of the user who last updated it, if it was updated.
    """

    id: int
    reader: str
    items: Sequence[object]
    is_skipped: bool
    lead_time_s: float | None
    created_at: datetime
    updated_at: datetime
    import_id: int | None = None
    is_ground_truth: bool = False
    editor: str | None = None


@dataclass(frozen=True)
class LsTaskState:
    """A Label Studio task with its current annotations.

    `queue_item_id` and `frame_key` are None unless the task's data holds them. `has_image_list`
    is false for a task that version 0.3.0 or a user created.
    """

    id: int
    queue_item_id: int | None
    frame_key: str | None
    image_url: str
    annotations: Sequence[LsAnnotation]
    created_at: datetime | None = None
    name: str | None = None
    has_image_list: bool = True


@dataclass(frozen=True)
class LsTaskSummary:
    """What identifies a task and shows whether its predictions were deleted."""

    created_at: datetime
    prediction_count: int


@dataclass(frozen=True)
class LesionDescription:
    """What the editor shows for one region, as it would be stored now.

    Attributes:
        figure_png: The lumen edges, reference and diameter profile behind its measurement.
    """

    caption: str
    details: Sequence[str] = ()
    figure_png: bytes | None = None


@dataclass(frozen=True)
class RunDescription:
    """Another run of the patient whose frame is being read.

    Attributes:
        poster_path: A well-filled frame, relative to the workspace.
        image_paths: Its frames in order. Empty unless the reader has opened it.
    """

    view: str
    poster_path: Path
    image_paths: Sequence[Path]
    frames_per_second: float | None
