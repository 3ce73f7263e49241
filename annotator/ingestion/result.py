"""What an `add` reports: its counts, file errors and notes."""

from collections import Counter
from dataclasses import dataclass, field

from annotator.imaging.discovery.scan import SkipReason, format_skip_counts
from annotator.imaging.records import FileError, LabelledDataset
from learners.plurals import format_count


@dataclass
class IngestionCounts:
    """The running totals of one `add`.

    Attributes:
        existing: Frames that were already stored. A repeated cine counts once.
        replaced_annotations: Annotations that the new ones revise or override.
        kept_patient_frames: Existing frames for which the options name another patient.
        kept_split_frames: Existing frames that could not be moved to their declared split.
        renamed_files: Files whose name was replaced with a pseudonym.
    """

    new_frames: int = 0
    new_volumes: int = 0
    new_annotations: int = 0
    existing: int = 0
    replaced_annotations: int = 0
    model_labelled_frames: int = 0
    blanked_frames: int = 0
    kept_patient_frames: int = 0
    kept_split_frames: int = 0
    renamed_files: int = 0
    unlabelled_files: int = 0
    skipped_files: int = 0


@dataclass
class IngestionResult:
    """The outcome of one `add`. `str()` gives one line, and `notes` start with a summary."""

    counts: IngestionCounts = field(default_factory=IngestionCounts)
    errors: list[FileError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_dry_run: bool = False

    def __str__(self) -> str:
        counts = self.counts
        verb = "Would add" if self.is_dry_run else "Added"
        volumes = f" (CT volumes: {counts.new_volumes:,})" if counts.new_volumes else ""
        existing = f"; {counts.existing:,} already there" if counts.existing else ""
        return (
            f"{verb} {format_count(counts.new_frames, 'frame')}{volumes} and "
            f"{format_count(counts.new_annotations, 'reading')}{existing}."
        )

    def add_skip_counts(self, skip_counts: Counter[SkipReason]) -> None:
        """Count the skipped files, and append a note with their kinds."""
        self.counts.skipped_files += skip_counts.total()
        if skip_counts:
            self.notes.append(format_skip_counts(skip_counts))

    def add_dataset_messages(self, dataset: LabelledDataset) -> None:
        """Append the errors and notes from reading `dataset`."""
        self.errors += dataset.errors
        self.notes += [f"{dataset.format}: {note}" for note in dataset.notes]
        if dataset.clinical_table:
            self.notes.append(f"{dataset.clinical_table.name} can be given to `annotator risk`")
