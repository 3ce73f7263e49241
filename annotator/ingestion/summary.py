"""Summarizes how an `add` interpreted its inputs, for its notes and for `--dry-run`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from annotator.imaging.records import LabelledDataset, Split
from annotator.ingestion.frames import FrameIngester
from annotator.store.queries.identifiers import get_frames
from annotator.store.tables import Frame
from learners.plurals import format_count


def summarize_import(ingester: FrameIngester, datasets: Sequence[LabelledDataset]) -> list[str]:
    """Return one line for each topic that applies. Frames that were already there are included."""
    labels = ingester.labels
    frames = get_frames(ingester.session, ingester.frame_ids | labels.get_frame_ids())
    split_counts = Counter(frame.split for frame in frames)
    layouts = Counter[str]()
    for dataset in datasets:
        layouts[dataset.format] += len(dataset.frames)
    layouts["CT volumes"] = len({frame.series_id for frame in frames if frame.is_slice})
    layouts["files without labels"] = ingester.counts.unlabelled_files
    unlabelled_count = sum(
        bool(frame.empty_tasks) for dataset in datasets for frame in dataset.frames
    )
    withheld_count = sum(dataset.withheld_count for dataset in datasets)
    negatives = format_count(labels.negative_count, "negative")
    skipped_count = ingester.counts.skipped_files
    topics = {
        "Layout": _format_counts(layouts.items()),
        "Tasks": _format_counts(labels.task_counts.items()),
        "Classes": _format_counts(labels.class_counts.most_common()),
        "Patients": _describe_patients(frames),
        "Splits": ", ".join(
            f"{split_counts[split]:,} {split}" for split in Split if split_counts[split]
        ),
        "Empty": (labels.negative_count or unlabelled_count)
        and f"{negatives}, {unlabelled_count:,} left unlabelled",
        "Withheld": withheld_count
        and f"{format_count(withheld_count, 'frame')} with unusable labels",
        "Ignored": skipped_count and format_count(skipped_count, "file"),
    }
    lines = [f"{topic:<9} {text}" for topic, text in topics.items() if text]
    return lines + _list_effects(ingester, frames)


def _format_counts(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts if count)


def _describe_patients(frames: Sequence[Frame]) -> str:
    patient_count = len({frame.series.patient_id for frame in frames} - {None})
    study_count = len({frame.series.study_id for frame in frames} - {None})
    text = f"{patient_count:,}"
    if study_count:
        text += f", with {format_count(study_count, 'study', 'studies')}"
    if unknown := [frame for frame in frames if frame.series.patient_id is None]:
        group_count = len({frame.split_group_id for frame in unknown})
        text += (
            f"; none is known for {format_count(len(unknown), 'frame')} "
            f"in {format_count(group_count, 'group')} "
            "(see --patient-pattern and --metadata)"
        )
    return text


def _list_effects(ingester: FrameIngester, frames: Sequence[Frame]) -> list[str]:
    counts = ingester.counts
    excluded_count = sum(frame.split is Split.TRAIN and not frame.is_trainable for frame in frames)
    resplit_hint = "(see `annotator resplit`)"
    reader_hint = "(a second reader needs --reader)"
    effects = {
        "Model-labelled frames, which are unread here": counts.model_labelled_frames,
        f"Earlier imported readings replaced {reader_hint}": counts.replaced_annotations,
        "Frames whose readers disagree, now disputed": ingester.labels.count_disputes(),
        "Existing frames moved to their declared split": ingester.splits.moved_count,
        f"Existing frames that keep their split {resplit_hint}": counts.kept_split_frames,
        f"Existing frames that keep their patient {resplit_hint}": counts.kept_patient_frames,
        "Frames excluded from training, being related to held-out frames": excluded_count,
        "Frames with burned-in text blanked": counts.blanked_frames,
        "File names replaced (see --keep-names and `annotator trace`)": counts.renamed_files,
    }
    return [f"{effect}: {count:,}" for effect, count in effects.items() if count]
