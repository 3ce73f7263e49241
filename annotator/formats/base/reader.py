"""Import steps that all formats share: frame and region validation, and task inference."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from annotator.formats.base.empty_frames import EmptyFramePolicy, mark_unlabelled
from annotator.formats.base.file_index import LABELLED_IMAGE_SUFFIXES, FileIndex
from annotator.formats.base.label_files import describe_error, read_label_file
from annotator.formats.base.label_names import (
    TASK_BY_LABEL,
    are_class_indices,
    find_label,
    normalize_label,
)
from annotator.formats.base.manifest import (
    DATA_CARD_FILE_NAME,
    MANIFEST_FILE_NAME,
    ExportManifest,
    ManifestEntry,
    hash_labels,
    read_manifest,
)
from annotator.formats.base.orientation import orient_frame
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.images import decode_image, read_image, read_image_size
from annotator.imaging.limits import check_image_size
from annotator.imaging.records import FileError, LabelledDataset, LabelledFrame, Split
from annotator.imaging.windowing import IntensityWindow
from learners.errors import UserError
from learners.regions import Region, Regions
from learners.shapes import Box, Image, Mask, SizeHW, get_size_hw
from learners.tasks import LESION, STENOSIS, Task

_SINGLE_FILE_FORMATS = ("coco", "label-studio")


def validate_region(region: Region, size_hw: SizeHW) -> Region:
    """Return `region` with its canonical label, after checking it against the image size.

    Raises:
        ValueError: The label is unknown, or the shape is outside the image, has normalized
            coordinates or has no area.
    """
    if not isinstance(region.shape, Mask):
        polygon = region.shape.to_polygon() if isinstance(region.shape, Box) else region.shape
        xs, ys = zip(*polygon.points_xy, strict=True)
        height, width = size_hw
        bounds = f"({min(xs):g}, {min(ys):g}) to ({max(xs):g}, {max(ys):g})"
        for low, high, size in ((min(xs), max(xs), width), (min(ys), max(ys), height)):
            if not (-size <= low < size and 0 < high <= 2 * size):
                raise ValueError(f"shape from {bounds} lies outside the {width} x {height} image")
        if max(*xs, *ys) <= 1:
            raise ValueError(f"coordinates {bounds} are fractions of the image size, not pixels")
        if not polygon.geometry().area:
            raise ValueError(f"shape from {bounds} encloses no area")
    return normalize_label(region)


def build_lesion_label(regions: Regions, size_hw: SizeHW) -> Regions:
    """Return one whole-frame `lesion` region if `regions` is not empty, else no region."""
    frame_box = Box(0, 0, size_hw[1], size_hw[0])
    return tuple(Region(LESION, frame_box, region.score) for region in regions[:1])


def open_frame(image_path: Path, declared_size_hw: SizeHW | None = None) -> LabelledFrame:
    """Return the image as an unlabelled frame, in the coordinate system of its labels.

    Args:
        declared_size_hw: The image size in the label file, if any. The frame has the displayed
            size, unless this is the size before EXIF orientation.

    Raises:
        ValueError: The image is unreadable, or `declared_size_hw` matches neither size.
    """
    is_pgm = image_path.suffix.lower() == ".pgm"
    load = partial(_read_pgm if is_pgm else read_image, image_path)
    try:
        size_hw = get_size_hw(load()) if is_pgm else read_image_size(image_path)
    except (OSError, ValueError, UserError) as error:
        raise ValueError(f"image {image_path.name}: {describe_error(error)}") from error
    name = os.fsencode(image_path.name).decode(errors="replace")
    if declared_size_hw and all(declared_size_hw) and declared_size_hw != size_hw:
        if is_pgm or declared_size_hw != read_image_size(image_path, apply_orientation=False):
            raise ValueError(
                f"the labels are for {declared_size_hw[1]} x {declared_size_hw[0]} pixels, "
                f"but {name} has {size_hw[1]} x {size_hw[0]}"
            )
        size_hw = declared_size_hw
    return LabelledFrame(name, size_hw, load, {}, file=image_path)


def _read_pgm(path: Path) -> Image:
    with sanitize_errors():
        values = decode_image(read_label_file(path))
    check_image_size(get_size_hw(values))
    return values if values.dtype == np.uint8 else IntensityWindow.from_values(values).apply(values)


def partition_by_reader[Target: Path | None](
    images: Mapping[Path, Target],
) -> list[dict[Path, Target]]:
    """Partition a map of label files to images so that no part labels an image twice.

    A second label directory for the same images is a second reader's, and so a separate dataset.
    """
    by_directory: dict[Path, dict[Path, Target]] = defaultdict(dict)
    for label_file, image in images.items():
        by_directory[label_file.parent][label_file] = image
    partitions: list[tuple[dict[Path, Target], set[Target]]] = []
    for pairs in by_directory.values():
        directory_images = set(filter(None, pairs.values()))
        for partition_pairs, partition_images in partitions:
            if partition_images.isdisjoint(directory_images):
                partition_pairs.update(pairs)
                partition_images.update(directory_images)
                break
        else:
            partitions.append((pairs, directory_images))
    return [pairs for pairs, _ in partitions]


def _expand_lesions(regions: Regions, size_hw: SizeHW) -> Regions:
    """Add a stenosis region for each `lesion` region that is smaller than its frame."""
    frame_area = size_hw[0] * size_hw[1]
    stenoses = tuple(
        replace(region, label=STENOSIS)
        for region in regions
        if region.label == LESION and region.shape.geometry().area < 0.99 * frame_area
    )
    return regions + stenoses


def _restore_metadata(frame: LabelledFrame, entry: ManifestEntry) -> LabelledFrame:
    return replace(
        frame,
        name=entry.name,
        split=frame.split or entry.split,
        patient=entry.patient,
        study=entry.study,
        series=entry.series,
        site=entry.site,
        view=entry.view,
        acquisition=entry.acquisition,
        model_labelled=entry.model_labelled or frame.model_labelled,
        attribution=entry.credit,
    )


class DatasetImporter:
    """Accumulates the frames, errors and notes of one dataset.

    A claimed image that yields no frame is withheld, so it is not added without its labels.

    Attributes:
        declared_splits: The split of each image in a list file. It overrides directory names.
        manifest: The export manifest in or above `directory`, if there is one.
    """

    def __init__(
        self,
        format_name: str,
        directory: Path,
        file_index: FileIndex,
        empty_policy: EmptyFramePolicy = EmptyFramePolicy.NEGATIVE,
    ) -> None:
        self.empty_policy = empty_policy
        self.declared_splits: dict[Path, Split] = {}
        self._format_name = format_name
        self._file_index = file_index
        self._directory = directory
        self._unlabelled_frames: list[LabelledFrame] = []
        self._confirmed_images: set[Path | None] = set()
        self._ignored_files: set[Path] = set()
        self._frames: list[tuple[LabelledFrame, Regions]] = []
        self._errors: list[FileError] = []
        self._note_counts: Counter[str] = Counter()
        self._claimed_files: set[Path] = set()
        self._is_usable = True
        self.manifest = self._find_manifest(directory)

    def claim_files(self, files: Iterable[Path]) -> None:
        """Mark `files` as part of this dataset, so that they are not added as plain images."""
        self._claimed_files.update(files)

    def ignore_files(self, files: Iterable[Path]) -> None:
        """Claim image files that are not meant to become frames, such as masks."""
        self._ignored_files.update(files)

    def confirm_labelled(self, image: Path) -> None:
        """Record that a person labelled `image`, so that it is a negative if it has no regions."""
        self._confirmed_images.add(image)

    def release_image(self, image: Path | None) -> None:
        """Undo the claim on an unlabelled `image`, so that it can be added as a plain image."""
        self._claimed_files -= {image}

    def withhold_all_frames(self) -> None:
        """Make the dataset yield no frames, after reporting an error that affects all of them."""
        self._is_usable = False

    def add_note(self, subject: str, count: int = 1) -> None:
        """Add `count` to the note "SUBJECT: COUNT". A note whose total is 0 is omitted."""
        self._note_counts[subject] += count

    def report_error(self, file: Path, cause: str) -> None:
        """Record an error in `file`."""
        # A directory name may identify a patient, so only the split is shown.
        split = self._file_index.infer_split(file.parent)
        self._errors.append(FileError(f"{split}/{file.name}" if split else file.name, cause))

    @contextmanager
    def capture_errors(self, file: Path, location: str = "") -> Iterator[None]:
        """Claim `file`, and record a read or parse error in the block instead of raising it.

        Args:
            location: A prefix for the error message, such as "image 7".
        """
        self._claimed_files.add(file)
        try:
            yield
        except (OSError, ValueError, OverflowError, RecursionError, UserError) as error:
            cause = describe_error(error)
            self.report_error(file, f"{location}: {cause}" if location else cause)

    def add_frame(
        self, frame: LabelledFrame, regions: Sequence[Region], content: bytes = b""
    ) -> None:
        """Add a labelled frame, and restore its metadata from the manifest.

        Args:
            frame: The result of `open_frame`, with any metadata from the label file.
            regions: The results of `validate_region`.
            content: The bytes that `regions` were parsed from, to compare with the manifest's
                digest.
        """
        image = frame.file
        assert image
        frame = self._assign_split(frame)
        if self.manifest and (entry := self.manifest.frames.get(image.stem)):
            self.confirm_labelled(image)
            frame = _restore_metadata(frame, entry)
            if entry.digest == hash_labels(content):
                regions = entry.regions
            elif entry.digest:
                self.add_note("frames edited since the export, read from their label files alone")
        if any(region.score is not None for region in regions):
            frame = replace(frame, model_labelled=True)
        self._frames.append((frame, tuple(regions)))

    def add_unlabelled_frame(self, image: Path) -> None:
        """Add an image that has no label file, so that it keeps its split."""
        with self.capture_errors(image):
            self._unlabelled_frames.append(self._assign_split(open_frame(image)))

    def build_dataset(
        self, source: Path, class_names: Sequence[str] = (), task: Task | None = None
    ) -> LabelledDataset:
        """Infer the tasks, resolve empty frames and EXIF orientation, and return the dataset.

        Args:
            source: The file against which a dataset-level error is reported.
            class_names: The classes that `source` declares. The labels in use take precedence.
            task: The task that `source` declares. The manifest's task takes precedence.
        """
        task = self.manifest.task if self.manifest else task
        scores = [region.score for _, regions in self._frames for region in regions]
        if scores and None not in scores and not self.manifest:
            # The whole dataset is a model's output, including its empty frames.
            self._frames = [
                (replace(frame, model_labelled=True), regions) for frame, regions in self._frames
            ]
        if task is not Task.LESION:
            self._frames = [
                (frame, _expand_lesions(regions, frame.size_hw)) for frame, regions in self._frames
            ]
        frames = []
        with self.capture_errors(source):
            if self._is_usable and (self._frames or (task and self._unlabelled_frames)):
                tasks = self._infer_tasks(class_names, task)
                frames = [orient_frame(frame) for frame in self._build_frames(tasks)]
        images = {
            path
            for path in self._claimed_files - self._ignored_files
            if path.suffix.lower() in LABELLED_IMAGE_SUFFIXES
        }
        return LabelledDataset(
            self._format_name,
            frames,
            frozenset(self._claimed_files | self._ignored_files),
            self._errors,
            [f"{subject}: {count}" for subject, count in self._note_counts.items() if count],
            source=source if self._format_name in _SINGLE_FILE_FORMATS else self._directory,
            withheld_count=len(images - {frame.file for frame in frames}),
        )

    def _assign_split(self, frame: LabelledFrame) -> LabelledFrame:
        assert frame.file
        declared_split = self.declared_splits.get(frame.file)
        split = declared_split or self._file_index.infer_split(frame.file.parent)
        return replace(frame, split=split or frame.split)

    def _build_frames(self, tasks: set[Task]) -> list[LabelledFrame]:
        frames = [self._assign_labels(frame, regions, tasks) for frame, regions in self._frames]
        ambiguous = {
            frame.file for frame, regions in self._frames if not (regions or frame.model_labelled)
        } - self._confirmed_images
        if not self.empty_policy.allows_negatives(len(ambiguous), len(frames)):
            frames = [
                mark_unlabelled(frame) if frame.file in ambiguous else frame for frame in frames
            ]
        return frames + self._unlabelled_frames

    def _infer_tasks(self, class_names: Sequence[str], declared_task: Task | None) -> set[Task]:
        used_labels = {region.label for _, regions in self._frames for region in regions}
        if declared_task is None and are_class_indices(class_names or used_labels):
            names = ", ".join(sorted(class_names or used_labels))[:40]
            raise ValueError(
                f"the class names ({names}) are only numbers; use names such as stenosis or vessel"
            )
        tasks = {TASK_BY_LABEL[label] for label in used_labels}
        if declared_task:
            tasks.add(declared_task)
        if tasks:
            return tasks
        class_tasks = {TASK_BY_LABEL[label] for name in class_names if (label := find_label(name))}
        if len(class_tasks) != 1:
            raise ValueError(
                "cannot infer the task: no frame has a usable label, "
                f"and the class names match {len(class_tasks)} tasks"
            )
        return class_tasks

    def _assign_labels(
        self, frame: LabelledFrame, regions: Regions, tasks: set[Task]
    ) -> LabelledFrame:
        labels = {
            task: tuple(region for region in regions if TASK_BY_LABEL[region.label] is task)
            for task in Task
            if task in tasks
        }
        if len(tasks) > 1:
            # In a merge of datasets for several tasks, a vessel label does not rule out a lesion.
            negative_tasks = () if regions else (Task.STENOSIS, Task.LESION)
            labels = {
                task: labels[task] for task in labels if labels[task] or task in negative_tasks
            }
            for task in tasks - set(labels):
                self.add_note(f"frames with no {task} label in a set of several tasks, left unread")
        if lesions := labels.get(Task.LESION):
            labels[Task.LESION] = build_lesion_label(lesions, frame.size_hw)
        return replace(frame, labels=labels)

    def _find_manifest(self, directory: Path) -> ExportManifest | None:
        for ancestor in (directory, *directory.parents[:3]):
            path = ancestor / MANIFEST_FILE_NAME
            if path.is_file():
                self.claim_files([ancestor / DATA_CARD_FILE_NAME])
                location = "damaged, so model-labelled frames cannot be identified"
                with self.capture_errors(path, location):
                    return read_manifest(path)
                self.withhold_all_frames()
                break
        return None
