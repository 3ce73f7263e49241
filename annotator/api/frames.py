"""Frames with their regions, as a model predicted them or as readers annotated them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from annotator.imaging.records import FileError, LabelledFrame, Split
from learners.errors import UserError
from learners.plurals import format_count
from learners.regions import Author, Region, Regions
from learners.shapes import Image
from learners.tasks import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

DEFAULT_PLOT_FRAME_COUNT = 4
PLOT_COLUMN_COUNT = 2
SUBPLOT_SIZE_INCHES = (9.0, 6.4)

_COLUMN_TYPES = {
    "frame": "str",
    "frame_index": "Int64",
    "patient": "str",
    "split": "str",
    "author": "str",
    "label": "str",
    "score": "float64",
    "grade": "str",
    "segment": "str",
    "segment_author": "str",
    "left_px": "float64",
    "top_px": "float64",
    "right_px": "float64",
    "bottom_px": "float64",
    "measured_percent": "float64",
    "minimal_diameter_px": "float64",
    "reference_diameter_px": "float64",
    "length_px": "float64",
    "mm_per_px": "float64",
}


@dataclass(frozen=True)
class FrameResult:
    """One frame and its regions.

    Attributes:
        author: Whether a model predicted `regions` or a person annotated them.
        load_image: Returns the pixels that the regions' coordinates refer to.
        frame_index: The index in its cine or volume, or None for a still image.
        mm_per_px: The pixel size at the patient, if the header is calibrated.
        patient: The patient's pseudonym, for a frame of a workspace.
        split: The split, for a frame of a workspace.
    """

    name: str
    regions: Regions
    author: Author
    load_image: Callable[[], Image] = field(repr=False, compare=False)
    frame_index: int | None = None
    mm_per_px: float | None = None
    patient: str | None = None
    split: Split | None = None


def build_frame_result(frame: LabelledFrame, task: Task, frame_index: int | None) -> FrameResult:
    """Return the public view of `frame`'s labels for `task`."""
    return FrameResult(
        name=frame.name,
        regions=frame.labels[task],
        author=Author.MODEL if frame.model_labelled else Author.PERSON,
        load_image=frame.load,
        frame_index=frame_index,
        mm_per_px=frame.acquisition.mm_per_px,
        patient=frame.patient,
        split=frame.split,
    )


@dataclass(frozen=True, repr=False)
class FrameCollection:
    """The frames of a prediction or a workspace. Supports `len`, indexing and iteration.

    Attributes:
        errors: The input files that could not be read.
    """

    task: Task
    frames: Sequence[FrameResult]
    errors: Sequence[FileError] = ()

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[FrameResult]:
        return iter(self.frames)

    def __getitem__(self, index: int) -> FrameResult:
        return self.frames[index]

    def __repr__(self) -> str:
        region_count = sum(len(frame.regions) for frame in self.frames)
        count_by_noun = {"frame": len(self), "region": region_count, "error": len(self.errors)}
        counts = ", ".join(format_count(count, noun) for noun, count in count_by_noun.items())
        return f"<FrameCollection {self.task}: {counts}>"

    def to_dataframe(self, *, include_empty: bool = False) -> DataFrame:
        """Return a table with one row for each region.

        Args:
            include_empty: Also give each frame without regions a row, whose `label` is missing.
        """
        import pandas

        rows = []
        for frame in self.frames:
            frame_columns = _get_frame_columns(frame)
            rows += [frame_columns | _get_region_columns(region) for region in frame.regions]
            if include_empty and not frame.regions:
                rows.append(frame_columns)
        return pandas.DataFrame(rows, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)

    def plot(self, *indices: int) -> Figure:
        """Draw frames with their regions and diameter profiles in a new Matplotlib figure.

        Args:
            indices: Indices into this collection. By default, the first four frames are drawn.
        """
        from matplotlib import pyplot

        from annotator.overlays.drawing import draw_overlay

        frames = [self[index] for index in indices] or self.frames[:DEFAULT_PLOT_FRAME_COUNT]
        if not frames:
            raise UserError(f"this {self.task} collection has 0 frames, so none can be plotted")
        column_count = min(len(frames), PLOT_COLUMN_COUNT)
        row_count = math.ceil(len(frames) / column_count)
        width, height = SUBPLOT_SIZE_INCHES
        figure = pyplot.figure(
            figsize=(width * column_count, height * row_count), layout="constrained"
        )
        for subplot_number, frame in enumerate(frames, 1):
            bgr_image = draw_overlay(frame.load_image(), frame.regions, mm_per_px=frame.mm_per_px)
            axes = figure.add_subplot(row_count, column_count, subplot_number)
            axes.imshow(bgr_image[..., ::-1])
            axes.set_title(f"{frame.name} ({frame.author})", parse_math=False)
            axes.set_axis_off()
        return figure


def _get_frame_columns(frame: FrameResult) -> dict[str, object]:
    return {
        "frame": frame.name,
        "frame_index": frame.frame_index,
        "patient": frame.patient,
        "split": frame.split and frame.split.value,
        "author": frame.author.value,
        "mm_per_px": frame.mm_per_px,
    }


def _get_region_columns(region: Region) -> dict[str, object]:
    left, top, right, bottom = region.shape.geometry().bounds
    columns: dict[str, object] = {
        "label": region.label,
        "score": region.score,
        "grade": region.grade and region.grade.value,
        "segment": region.segment,
        "segment_author": region.segment_author.value if region.segment else None,
        "left_px": left,
        "top_px": top,
        "right_px": right,
        "bottom_px": bottom,
    }
    if measurement := region.measurement:
        columns |= {
            "measured_percent": measurement.percent,
            "minimal_diameter_px": measurement.minimal_diameter_px,
            "reference_diameter_px": measurement.reference_diameter_px,
            "length_px": measurement.length_px,
        }
    return columns
