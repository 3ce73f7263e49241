"""nnU-Net's 2D layout: imagesTr/CASE_0000.png, labelsTr/CASE.png and dataset.json."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image as Pillow

from annotator.formats.base.empty_frames import EmptyFramePolicy
from annotator.formats.base.file_index import FileIndex
from annotator.formats.base.label_files import read_label_file
from annotator.formats.base.label_names import TASK_BY_LABEL, find_label, normalize_label
from annotator.formats.base.reader import DatasetImporter, open_frame
from annotator.formats.base.writer import DatasetExporter, get_frame_stem
from annotator.formats.masks.dataset import MAX_COMPONENT_COUNT, draw_label_map
from annotator.formats.masks.pairs import decode_mask
from annotator.formats.nnunet.metadata import (
    CORONARY_LABEL_NAME,
    DATASET_FILE_NAME,
    SPLIT_DIRECTORY,
    SPLITS_FILE_NAME,
    NnunetCase,
    NnunetMetadata,
    read_metadata,
    write_metadata,
)
from annotator.imaging.records import LabelledDataset
from learners.errors import UserError
from learners.regions import Region
from learners.shapes import Image, Mask, get_size_hw
from learners.tasks import LESION, STENOSIS, VESSEL, Task

FILE_ENDING = ".png"


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return one dataset for each directory that contains labelsTr, labelsVal or labelsTs."""
    label_directories = defaultdict(list)
    for directory in file_index.input_images_by_directory:
        if (match := SPLIT_DIRECTORY.fullmatch(directory.name)) and match["kind"] == "labels":
            label_directories[directory.parent].append(directory)
    return [
        _read_dataset(root, directories, file_index)
        for root, directories in label_directories.items()
    ]


def write(exporter: DatasetExporter) -> None:
    """Write a raw nnU-Net dataset. Mild lesions are stored only in the manifest."""
    if exporter.task is Task.LESION:
        raise UserError("nnU-Net segments images, but the lesion task labels whole frames")
    is_segments = exporter.task is Task.SEGMENTS
    cases = []
    for frame in exporter.frames:
        case = NnunetCase(
            get_frame_stem(frame), frame.split, frame.patient or frame.series or frame.name
        )
        cases.append(case)
        regions = frame.labels[exporter.task]
        drawn_regions = [region for region in regions if not region.is_mild]
        values = draw_label_map(drawn_regions, exporter.task, frame.size_hw)
        image_path = exporter.prepare_path(case.get_image_path(FILE_ENDING))
        label_path = exporter.prepare_path(case.get_label_path(FILE_ENDING))
        # The source file may be RGB, which nnU-Net would read as three channels.
        Pillow.fromarray(frame.load()).save(image_path, compress_level=3)
        Pillow.fromarray(values if is_segments else values.clip(max=1)).save(label_path)
        mild_count = len(regions) - len(drawn_regions)
        exporter.add_note("lesions under 50%, kept only in the manifest", mild_count)
        exporter.count_omitted_fields(frame, "score", "grade", "measurement", "segment")
        exporter.count_omitted_reader_values(frame)
        exporter.record_frame(frame, label_path.read_bytes(), image_path.stem)
    label_names = [f"segment {label}" if is_segments else label for label in exporter.task.labels]
    write_metadata(exporter.directory, cases, label_names, "angiogram", FILE_ENDING)


def _read_dataset(
    root: Path, label_directories: Sequence[Path], file_index: FileIndex
) -> LabelledDataset:
    importer = DatasetImporter(
        "nnunet", label_directories[0], file_index, EmptyFramePolicy.NEGATIVE_UNLESS_MAJORITY
    )
    importer.claim_files([root / SPLITS_FILE_NAME])
    for directory in label_directories:
        importer.ignore_files(file_index.list_images(directory))
        importer.claim_files(file_index.list_images(_get_image_directory(directory)))
    task = None
    with importer.capture_errors(root / DATASET_FILE_NAME):
        metadata = read_metadata(root)
        labels = _translate_labels(metadata.label_names)
        tasks = {TASK_BY_LABEL[str(find_label(name))] for name in labels.values()}
        task = tasks.pop() if len(tasks) == 1 else None
        reader = _CaseReader(importer, file_index, replace(metadata, label_names=labels))
        for directory in label_directories:
            reader.read_directory(directory)
    return importer.build_dataset(root / DATASET_FILE_NAME, task=task)


class _CaseReader:
    """Adds cases to `importer`. The label names in `metadata` are from `_translate_labels`."""

    def __init__(
        self, importer: DatasetImporter, file_index: FileIndex, metadata: NnunetMetadata
    ) -> None:
        self._importer = importer
        self._file_index = file_index
        self._metadata = metadata

    def read_directory(self, label_directory: Path) -> None:
        """Add the cases of `label_directory`, such as labelsTr, and of its image directory."""
        importer = self._importer
        masks = {path.stem: path for path in self._file_index.list_images(label_directory)}
        unpaired_masks = dict(masks)
        for image in self._file_index.list_images(_get_image_directory(label_directory)):
            is_case = image.stem in masks
            case, channel = (
                (image.stem, 0) if is_case else self._metadata.parse_image_stem(image.stem)
            )
            if channel:
                importer.ignore_files([image])
                importer.add_note("images of a channel other than the first, skipped")
                continue
            if split := self._metadata.get_split(label_directory, case, self._file_index):
                importer.declared_splits[image] = split
            if mask := unpaired_masks.pop(case, None):
                with importer.capture_errors(mask):
                    self._read_case(image, mask)
            else:
                importer.add_unlabelled_frame(image)
        for mask in unpaired_masks.values():
            importer.report_error(mask, f"image {mask.stem}_0000{mask.suffix} is missing")

    def _read_case(self, image: Path, mask: Path) -> None:
        open_frame(mask)  # Checks the size limit before the pixels are decoded.
        content = read_label_file(mask)
        values = decode_mask(content)
        frame = replace(open_frame(image, get_size_hw(values)), name=mask.stem + image.suffix)
        if np.isin(values, list(self._metadata.ignore_values)).any():
            self._importer.add_note("frames with pixels of the ignore label, left unlabelled")
            self._importer.add_unlabelled_frame(image)
            return
        self._importer.add_frame(
            frame, _extract_regions(values, self._metadata.label_names), content
        )
        if self._metadata.ignore_values:
            self._importer.confirm_labelled(image)


def _get_image_directory(label_directory: Path) -> Path:
    return label_directory.with_name(label_directory.name.replace("labels", "images"))


def _translate_labels(label_names: Mapping[int, str]) -> dict[int, str]:
    """Return a class name for each value that `find_label` accepts. Lesions become stenoses."""
    if not label_names:
        raise ValueError('the file must exist and name the labels, as in "labels": {"vessel": 1}')
    labels = {}
    for value, name in label_names.items():
        label = VESSEL if CORONARY_LABEL_NAME.search(name) else find_label(name)
        if label is None or (len(label_names) == 1 and name.isdigit()):
            raise ValueError(
                f"label {name[:40]!r} is not stenosis, vessel or a SYNTAX segment; rename it"
            )
        # A stenosis keeps its name, which may be a CADICA grade.
        labels[value] = {LESION: STENOSIS, STENOSIS: name}.get(label, label)
    return labels


def _extract_regions(values: Image, labels: Mapping[int, str]) -> list[Region]:
    """Return one region for each value, or for each connected component of a stenosis."""
    label_values = [int(value) for value in np.unique(values) if value]
    if len(labels) == 1 and label_values == [255]:
        labels = dict.fromkeys(label_values, *labels.values())
    regions = []
    for value in label_values:
        if value not in labels:
            raise ValueError(
                f"the mask has the value {value}, which {DATASET_FILE_NAME} does not name"
            )
        parts = [values == value]
        if find_label(labels[value]) == STENOSIS:
            count, components = cv2.connectedComponents(parts[0].view(np.uint8))
            if count > MAX_COMPONENT_COUNT:
                raise ValueError(
                    f"the mask has {count - 1} stenoses; "
                    f"it must have fewer than {MAX_COMPONENT_COUNT}"
                )
            parts = [components == index for index in range(1, count)]
        regions += [normalize_label(Region(labels[value], Mask.from_array(part))) for part in parts]
    return regions
