"""Imports and exports mask images: 0 is background, and a segment has its ARCADE class id."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from PIL import Image as Pillow

from annotator.formats.base.empty_frames import EmptyFramePolicy
from annotator.formats.base.file_index import FileIndex
from annotator.formats.base.label_files import read_label_file
from annotator.formats.base.label_names import IMAGE_TASKS
from annotator.formats.base.reader import DatasetImporter, open_frame, partition_by_reader
from annotator.formats.base.writer import (
    DatasetExporter,
    compute_mask_box_xywh,
    get_frame_stem,
    get_split_name,
)
from annotator.formats.masks.pairs import MaskPairs, decode_mask, find_image_for_mask, find_masks
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.images import UPRIGHT, read_orientation
from annotator.imaging.records import LabelledDataset, LabelledFrame
from learners.errors import UserError
from learners.regions import Region
from learners.shapes import BinaryMask, Image, Mask, SizeHW, get_size_hw, rasterize_union
from learners.tasks import SYNTAX_SEGMENTS, VESSEL, Task

_PREDICTION_NAME = re.compile(r"(?<![a-z])(pred(s|icted|ictions?)?|pseudo)(?![a-z])")
# Thresholds on a dataset's median extent: a frame's longest component, over the frame's size.
_MAX_STENOSIS_EXTENT = 0.3
_MIN_VESSEL_EXTENT = 0.45
MAX_COMPONENT_COUNT = 1000


@dataclass(frozen=True)
class _DecodedMask:
    """`components` holds each region's index in the task's labels, and its mask."""

    frame: LabelledFrame
    components: list[tuple[int, Mask]]
    content: bytes


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return the mask datasets, and an error for each directory of unpaired masks."""
    masks = find_masks(file_index)
    datasets = [
        _read_dataset(part, task, file_index)
        for (_, task), pairs in masks.pairs_by_dataset.items()
        for part in partition_by_reader(pairs)
    ]
    if masks.instance_masks:
        note = f"masks that repeat those in SegmentationClass: {len(masks.instance_masks)}"
        datasets.append(LabelledDataset("masks", [], frozenset(masks.instance_masks), notes=[note]))
    claimed = frozenset[Path]().union(*(dataset.files for dataset in datasets))
    unpaired = defaultdict(list)
    for mask in masks.unpaired:
        if mask not in claimed:
            unpaired[mask.parent].append(mask)
    return datasets + [_report_unpaired(files, file_index) for files in unpaired.values()]


def read_directories(image_directory: Path, mask_directory: Path, task: Task) -> LabelledDataset:
    """Return the masks under `mask_directory` as a dataset for `task`.

    Each mask is paired with the image at the same relative path under `image_directory`, or else
    with the only image of the same name.
    """
    if task not in IMAGE_TASKS:
        raise UserError(f"--masks reads 2D masks of angiograms, so --task cannot be {task}")
    for flag, directory in (("--images", image_directory), ("--masks", mask_directory)):
        if not directory.is_dir():
            raise UserError(f"{flag} {directory} is not a directory")
    file_index = FileIndex(find_files([image_directory, mask_directory]))
    image_root, mask_root = image_directory.resolve(), mask_directory.resolve()
    images, masks = (FileIndex(find_files([root])).input_images for root in (image_root, mask_root))
    if mask_root != image_root and mask_root.is_relative_to(image_root):
        images = sorted(set(images) - set(masks))
    elif mask_root != image_root:
        masks = sorted(set(masks) - set(images))
    image_index = FileIndex(images)
    pairs = {}
    for mask in masks:
        directory = image_root / mask.parent.relative_to(mask_root)
        image = find_image_for_mask(mask, directory, file_index)
        image = image or image_index.find_input_image(mask.name, label_directory=mask.parent)
        if image and image != mask:
            pairs[mask] = image
    if not pairs:
        raise UserError(f"no file in --masks {mask_directory} is named after one in --images")
    unpaired = set(masks) - {*pairs, *pairs.values(), *images}
    dataset = _read_dataset(pairs, task, file_index, unpaired)
    real_paths = {path.resolve() for path in dataset.files}
    input_paths = {path for path in file_index.input_images if path.resolve() in real_paths}
    return replace(dataset, files=file_index.restore_input_paths(input_paths))


def write(exporter: DatasetExporter) -> None:
    """Write SPLIT/images and SPLIT/masks. Mild lesions are stored only in the manifest."""
    for frame in exporter.frames:
        regions = frame.labels[exporter.task]
        drawn_regions = [region for region in regions if not region.is_mild]
        values = draw_label_map(drawn_regions, exporter.task, frame.size_hw)
        exporter.write_image(frame, f"{get_split_name(frame)}/images/{frame.name}")
        path = exporter.prepare_path(f"{get_split_name(frame)}/masks/{get_frame_stem(frame)}.png")
        Pillow.fromarray(values).save(path)
        mild_count = len(regions) - len(drawn_regions)
        exporter.add_note("lesions under 50%, kept only in the manifest", mild_count)
        subject = "frames of several regions, which a mask joins where they touch"
        exporter.add_note(subject, int(len(drawn_regions) > 1))
        exporter.count_omitted_fields(frame, "score", "grade", "measurement", "segment")
        exporter.count_omitted_reader_values(frame)
        exporter.record_frame(frame, path.read_bytes())


def draw_label_map(regions: Iterable[Region], task: Task, size_hw: SizeHW) -> Image:
    """Return 0 for background, and ARCADE's class id for a segment or 255 for any other region."""
    values = np.zeros(size_hw, np.uint8)
    for region in regions:
        value = SYNTAX_SEGMENTS.index(region.label) + 1 if task is Task.SEGMENTS else 255
        values[region.shape.to_mask(size_hw)] = value
    return values


def _report_unpaired(masks: list[Path], file_index: FileIndex) -> LabelledDataset:
    importer = DatasetImporter("masks", masks[0].parent, file_index)
    importer.ignore_files(masks)
    importer.report_error(
        masks[0],
        f"masks in this directory ({len(masks)}) were not added, since their images or task are "
        "unknown; give --images DIR --masks DIR --task TASK",
    )
    return importer.build_dataset(masks[0])


def _read_dataset(
    pairs: MaskPairs,
    declared_task: Task | None,
    file_index: FileIndex,
    unpaired: Iterable[Path] = (),
) -> LabelledDataset:
    first_mask = next(iter(pairs))
    importer = DatasetImporter(
        "masks", first_mask.parent, file_index, EmptyFramePolicy.NEGATIVE_UNLESS_MAJORITY
    )
    importer.claim_files(pairs.values())
    task = importer.manifest.task if importer.manifest else declared_task
    mask_directories = {mask.parent for mask in pairs} - {image.parent for image in pairs.values()}
    orphans = {
        *unpaired,
        *(path for directory in mask_directories for path in file_index.list_images(directory)),
    } - {*pairs}
    importer.ignore_files([*pairs, *orphans])
    importer.add_note("masks without an image", len(orphans))
    mask_counts = Counter(pairs.values())
    decoded_masks = []
    for mask, image in pairs.items():
        with importer.capture_errors(mask):
            if mask_counts[image] > 1:
                raise ValueError(
                    f"image {image.name!r} has {mask_counts[image]} masks; "
                    "give each reader or task a directory of its own"
                )
            decoded_masks.append(_read_mask(mask, image, task))
    with importer.capture_errors(first_mask):
        if decoded_masks:
            task = task or _infer_task_from_size(decoded_masks, importer)
            for decoded in decoded_masks:
                importer.add_frame(decoded.frame, _build_regions(decoded, task), decoded.content)
    return importer.build_dataset(first_mask, task=task)


def _read_mask(mask: Path, image: Path, task: Task | None) -> _DecodedMask:
    stored_mask = open_frame(mask)
    content = read_label_file(mask)
    has_orientation = mask.suffix.lower() != ".pgm" and read_orientation(mask) != UPRIGHT
    values = stored_mask.load() if has_orientation else decode_mask(content)
    frame = open_frame(image, get_size_hw(values))
    names = f"{mask.parent.name} {mask.stem}".lower().replace(image.stem.lower(), " ")
    is_prediction = bool(_PREDICTION_NAME.search(names))
    frame = replace(frame, model_labelled=is_prediction)
    return _DecodedMask(frame, _extract_components(values, task), content)


def _build_regions(decoded: _DecodedMask, task: Task) -> list[Region]:
    if task is Task.VESSELS and len(decoded.components) > 1:
        tree = rasterize_union((mask for _, mask in decoded.components), decoded.frame.size_hw)
        return [Region(VESSEL, Mask.from_array(tree))]
    return [Region(task.labels[label_index], mask) for label_index, mask in decoded.components]


def _extract_components(values: Image, task: Task | None) -> list[tuple[int, Mask]]:
    """Return each region's index in the task's labels, and its mask."""
    levels = np.flatnonzero(np.bincount(values.ravel())[1:]) + 1
    if not len(levels):
        return []
    if task is Task.SEGMENTS:
        if levels[-1] > len(SYNTAX_SEGMENTS):
            raise ValueError(f"value {levels[-1]} is not a segment's id, which runs from 1 to 25")
        return [(int(level) - 1, Mask.from_array(values == level)) for level in levels]
    foreground = _threshold_foreground(values, int(levels[-1])) if len(levels) > 1 else values > 0
    if task is not Task.LESION and foreground.mean() > 0.5:
        raise ValueError(
            f"over half of the pixels ({foreground.mean():.0%}) are foreground; "
            "the background of a mask must be 0"
        )
    if task in (Task.VESSELS, Task.LESION):
        return [(0, Mask.from_array(foreground))]
    count, components = cv2.connectedComponents(foreground.astype(np.uint8))
    if count > MAX_COMPONENT_COUNT:
        raise ValueError(
            f"the mask has {count - 1} connected components; "
            f"it must have fewer than {MAX_COMPONENT_COUNT}"
        )
    return [(0, Mask.from_array(components == index)) for index in range(1, count)]


def _threshold_foreground(values: Image, max_value: int) -> BinaryMask:
    """Binarize a mask whose edges were blurred by resizing or JPEG compression.

    An intermediate value that fills an area is a second class, which is an error.
    """
    is_flat = cv2.erode(values, np.ones((3, 3))) == cv2.dilate(values, np.ones((3, 3)))
    is_intermediate = (values > 0.15 * max_value) & (values < 0.85 * max_value)
    if max_value <= len(SYNTAX_SEGMENTS) or np.count_nonzero(is_flat & is_intermediate) > 8:
        raise ValueError(
            f"the mask has several classes (values up to {max_value}); use one directory of binary "
            "masks for each task, or name it segments_masks if the values are ARCADE's segment ids"
        )
    return values > max_value / 2


def _infer_task_from_size(decoded_masks: list[_DecodedMask], importer: DatasetImporter) -> Task:
    extents = [
        max(max(compute_mask_box_xywh(mask)[2:]) for _, mask in decoded.components)
        / max(decoded.frame.size_hw)
        for decoded in decoded_masks
        if decoded.components
    ]
    if not extents or _MAX_STENOSIS_EXTENT <= median(extents) <= _MIN_VESSEL_EXTENT:
        raise ValueError(
            "these masks could show vessels or stenoses; give --images DIR --masks DIR --task TASK"
        )
    task = Task.VESSELS if median(extents) > _MIN_VESSEL_EXTENT else Task.STENOSIS
    importer.add_note(f"masks taken to show {task}, going by their size", len(decoded_masks))
    return task
