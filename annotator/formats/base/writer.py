"""Export steps that all formats share: file names, images, the manifest and atomic output."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from PIL import Image
from pycocotools.mask import toBbox

from annotator.formats.base.data_card import render_data_card
from annotator.formats.base.file_index import LABELLED_IMAGE_SUFFIXES
from annotator.formats.base.label_names import get_class_name
from annotator.formats.base.manifest import (
    DATA_CARD_FILE_NAME,
    MANIFEST_FILE_NAME,
    ExportManifest,
    ManifestEntry,
    hash_labels,
)
from annotator.imaging.records import LabelledFrame
from learners.errors import UserError
from learners.files import stage_directory
from learners.protocol import ProgressCallback
from learners.regions import Region
from learners.shapes import Box, Mask, Shape, SizeHW
from learners.tasks import Task

_PORTABLE_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")


class DatasetExporter:
    """The state of one export, which a format's `write` function receives.

    Attributes:
        frames: The frames to write. Each has labels for `task` and a unique file stem.
        directory: The staging directory, which becomes the output directory on success.
        manifest: The entries of the frames that `record_frame` has been called for.
    """

    def __init__(
        self,
        frames: Sequence[LabelledFrame],
        task: Task,
        directory: Path,
        progress: ProgressCallback,
    ) -> None:
        self.frames = frames
        self.task = task
        self.directory = directory
        self._note_counts: Counter[str] = Counter()
        self.manifest = ExportManifest(version=1, task=task, frames={})
        self._progress = progress

    @property
    def notes(self) -> list[str]:
        """One "SUBJECT: COUNT" line for each subject of `add_note` whose total is not 0."""
        return [f"{subject}: {count}" for subject, count in self._note_counts.items() if count]

    def add_note(self, subject: str, count: int = 1) -> None:
        """Add `count` to the note on `subject`, a kind of data that the export omits or alters."""
        self._note_counts[subject] += count

    def list_class_names(self) -> list[str]:
        """Return the task's labels, followed by the grades of any mild lesions."""
        used_names = {
            get_class_name(region) for frame in self.frames for region in frame.labels[self.task]
        }
        return [*self.task.labels, *sorted(used_names - set(self.task.labels))]

    def prepare_path(self, relative_path: str) -> Path:
        """Return `relative_path` under `directory`, after creating its parent directories."""
        path = self.directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_file(self, relative_path: str, content: str | bytes) -> None:
        """Write `content` to `relative_path`. A string is encoded as UTF-8."""
        data = content.encode() if isinstance(content, str) else content
        self.prepare_path(relative_path).write_bytes(data)

    def write_image(self, frame: LabelledFrame, relative_path: str) -> None:
        """Copy the frame's source file to `relative_path`, or encode its pixels there."""
        path = self.prepare_path(relative_path)
        # Consumers disagree about EXIF orientation, so such an image is encoded as displayed.
        if frame.file and frame.file.suffix.lower() == path.suffix.lower() and not frame.as_stored:
            shutil.copyfile(frame.file, path)
        else:
            Image.fromarray(frame.load()).save(path, compress_level=3)

    def record_frame(
        self, frame: LabelledFrame, content: bytes | None = None, stem: str = ""
    ) -> None:
        """Add `frame` to the manifest and report progress.

        Args:
            content: The label bytes that the format wrote, or None if the format is lossless.
            stem: The exported image's stem, if it differs from the frame's.
        """
        self.manifest.frames[stem or get_frame_stem(frame)] = ManifestEntry(
            name=frame.name,
            split=frame.split,
            patient=frame.patient,
            study=frame.study,
            series=frame.series,
            site=frame.site,
            view=frame.view,
            acquisition=frame.acquisition,
            model_labelled=frame.model_labelled,
            credit=frame.attribution,
            digest=None if content is None else hash_labels(content),
            regions=() if content is None else frame.labels[self.task],
        )
        self._progress("Exporting", len(self.manifest.frames) / len(self.frames))

    def count_omitted_fields(self, frame: LabelledFrame, *fields: str) -> None:
        """Count the frame's regions that set one of the `Region` `fields` that the format lacks."""
        for field in fields:
            count = sum(getattr(region, field) is not None for region in frame.labels[self.task])
            self.add_note(f"regions whose {field} is only in the manifest", count)

    def count_omitted_reader_values(self, frame: LabelledFrame) -> None:
        """Count the regions with a typed percentage, a stent or attributes."""
        count = sum(
            region.reader_percent is not None or region.is_stent or bool(region.attributes)
            for region in frame.labels[self.task]
        )
        self.add_note(
            "regions whose percentage, stent or attributes are only in the manifest", count
        )

    def convert_to_box(self, shape: Shape, size_hw: SizeHW) -> Box:
        """Return the bounding box of `shape`, and count the omission if it is not a box."""
        if not isinstance(shape, Box):
            self.add_note("outlines written as boxes (the manifest keeps the outlines)")
        return compute_bounding_box(shape, size_hw)


def compute_bounding_box(shape: Shape, size_hw: SizeHW) -> Box:
    """Return the bounding box of `shape`, clipped to the frame."""
    if isinstance(shape, Mask):
        left, top, width, height = compute_mask_box_xywh(shape)
        return Box(left, top, left + width, top + height)
    polygon = shape.to_polygon() if isinstance(shape, Box) else shape
    xs, ys = zip(*polygon.points_xy, strict=True)
    height, width = size_hw
    return Box(max(0, min(xs)), max(0, min(ys)), min(width, max(xs)), min(height, max(ys)))


def compute_mask_box_xywh(mask: Mask) -> list[float]:
    """Return the bounding box of `mask`. All four values are 0 for an empty mask."""
    return list(toBbox({"size": list(mask.size_hw), "counts": mask.counts}).tolist())


def serialize_measurement(region: Region, frame: LabelledFrame) -> dict[str, float]:
    """Return the region's measurement by field name, also in mm if `frame` is calibrated."""
    if region.measurement is None:
        return {}
    lengths_px = asdict(region.measurement)
    values = {"percent_stenosis": round(region.measurement.percent, 1), **lengths_px}
    if mm_per_px := frame.acquisition.mm_per_px:
        for name, length_px in lengths_px.items():
            values[name.replace("_px", "_mm")] = round(length_px * mm_per_px, 3)
    return values


def collect_attributes(regions: Iterable[Region]) -> dict[str, list[str]]:
    """Return the values that `regions` have for each site attribute, sorted by name and value."""
    attributes: dict[str, list[str]] = {}
    for name, value in sorted({pair for region in regions for pair in region.attributes.items()}):
        attributes.setdefault(name, []).append(value)
    return attributes


def format_decimal(number: float) -> str:
    """Return `number` with at most three decimals and no trailing zeros."""
    return f"{number:.3f}".rstrip("0").removesuffix(".")


def get_frame_stem(frame: LabelledFrame) -> str:
    """Return the frame's file name without its suffix."""
    return frame.name.rpartition(".")[0]


def get_split_name(frame: LabelledFrame) -> str:
    """Return the frame's split as a directory name."""
    return frame.split or "unsplit"


def write_export(
    frames: Sequence[LabelledFrame],
    task: Task,
    format_name: str,
    write: Callable[[DatasetExporter], None],
    output_directory: Path,
    progress: ProgressCallback,
    earlier_notes: Sequence[str] = (),
) -> list[str]:
    """Write the frames that are labelled for `task`, the manifest and the data card atomically.

    Args:
        write: The format's `write` function.
        output_directory: A new or empty directory, which is left unchanged on failure.

    Returns:
        `earlier_notes`, followed by one note for each kind of omitted data.
    """
    labelled_frames = [frame for frame in frames if task in frame.labels]
    exported_frames = _assign_unique_names(
        [_drop_regions_outside_frame(frame, task) for frame in labelled_frames]
    )
    if not exported_frames:
        raise UserError(f"no frame has been read for {task}, so there is nothing to export")
    with stage_directory(output_directory) as directory:
        exporter = DatasetExporter(exported_frames, task, directory, progress)
        exporter.add_note(f"frames not read for {task}", len(frames) - len(exported_frames))
        dropped_count = sum(
            len(before.labels[task]) - len(after.labels[task])
            for before, after in zip(labelled_frames, exported_frames, strict=True)
        )
        exporter.add_note("regions that cover no part of their frame", dropped_count)
        write(exporter)
        notes = [*earlier_notes, *exporter.notes]
        manifest = exporter.manifest.model_dump_json(exclude_defaults=True)
        exporter.write_file(MANIFEST_FILE_NAME, manifest)
        data_card = render_data_card(exported_frames, task, format_name, notes)
        exporter.write_file(DATA_CARD_FILE_NAME, data_card)
    return notes


def _drop_regions_outside_frame(frame: LabelledFrame, task: Task) -> LabelledFrame:
    """Also mark the frame as model-labelled if any of its regions has a score."""
    frame_box = Box(0, 0, frame.size_hw[1], frame.size_hw[0]).geometry()
    regions = tuple(
        region
        for region in frame.labels[task]
        if (
            compute_mask_box_xywh(region.shape)[2]
            if isinstance(region.shape, Mask)
            else region.shape.geometry().intersection(frame_box).area
        )
    )
    has_score = any(region.score is not None for region in frame.labels[task])
    return replace(frame, labels={task: regions}, model_labelled=frame.model_labelled or has_score)


def _assign_unique_names(frames: Sequence[LabelledFrame]) -> list[LabelledFrame]:
    stems = [_sanitize_stem(frame.name) for frame in frames]
    used_stems = {stem.lower() for stem in stems}
    stem_counts: Counter[str] = Counter()
    renamed_frames = []
    for frame, stem in zip(frames, stems, strict=True):
        key, unique_stem = stem.lower(), stem
        stem_counts[key] += 1
        if stem_counts[key] > 1:
            while (unique_stem := f"{stem}-{stem_counts[key]}").lower() in used_stems:
                stem_counts[key] += 1
            used_stems.add(unique_stem.lower())
        suffix = frame.file.suffix.lower() if frame.file and not frame.as_stored else ""
        name = unique_stem + (suffix if suffix in _PORTABLE_IMAGE_SUFFIXES else ".png")
        renamed_frames.append(replace(frame, name=name))
    return renamed_frames


def _sanitize_stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    stem = stem if stem and dot + suffix.lower() in LABELLED_IMAGE_SUFFIXES else name
    stem = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", stem).strip(". ")
    return stem.encode(errors="replace")[:200].decode(errors="ignore") or "frame"
