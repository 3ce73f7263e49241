"""Renders the data card: the README.md that describes an export's content and provenance."""

import re
from collections import Counter
from collections.abc import Sequence

from annotator.formats.base.label_names import get_class_name
from annotator.formats.base.manifest import MANIFEST_FILE_NAME
from annotator.imaging.records import LabelledFrame, Split
from learners.regions import Author, Region
from learners.tasks import Task


def render_data_card(
    frames: Sequence[LabelledFrame], task: Task, format_name: str, notes: list[str]
) -> str:
    """Return the data card of an export as Markdown.

    Args:
        frames: The exported frames, each of which has labels for `task`.
        notes: One line for each kind of data that the export omits.
    """
    model_labelled_count = sum(frame.model_labelled for frame in frames)
    regions = [region for frame in frames for region in frame.labels[task]]
    class_counts = Counter(map(get_class_name, regions))
    attribution_counts = Counter(frame.attribution or "No credit recorded" for frame in frames)
    lines = [
        f"# {task.spec.image_description} labelled for `{task}`",
        f"Exported by angio-annotator as `{format_name}`. For research, not for diagnosis.",
        "\n## Counts",
        "| Split | Frames | Read as empty | Regions | Model-labelled frames | Known patients |",
        "|---|---|---|---|---|---|",
        *_format_split_rows(frames, task),
        *_describe_unknown_patients(frames),
        "\n| Class | Regions |\n|---|---|",
        *(f"| {name} | {count} |" for name, count in class_counts.most_common()),
        "\n## Who labelled",
        f"- Frames labelled by a person: {len(frames) - model_labelled_count}",
        f"- Model-labelled frames, which no person has checked: {model_labelled_count}",
        *_describe_region_authors(regions, task),
        "\n## Sources",
        "| Credit | Frames |\n|---|---|",
        *(
            f"| {_escape_markdown(attribution)} | {count} |"
            for attribution, count in attribution_counts.most_common()
        ),
        "\n## Left out",
        *(f"- {note}" for note in notes or ["Nothing"]),
    ]
    if not task.spec.labels_slices:
        lines.append(
            f"\nKeep `{MANIFEST_FILE_NAME}` with the data. "
            "It marks each model-labelled frame, and holds splits, credits, "
            "hashed patient and series keys, and what the format has no place for."
        )
    return "\n".join(lines) + "\n"


def _describe_unknown_patients(frames: Sequence[LabelledFrame]) -> list[str]:
    count = sum(frame.patient is None for frame in frames)
    warning = " Their patients may be in more than one split." if count else ""
    return [f"\nFrames with no patient: {count} of {len(frames)}.{warning}"]


def _describe_region_authors(regions: Sequence[Region], task: Task) -> list[str]:
    if task is not Task.STENOSIS:
        return []
    author_counts = Counter(region.segment_author for region in regions if region.segment)
    typed_count = sum(region.reader_percent is not None for region in regions)
    return [
        "- A region is a stenosis of 50% or more unless its author graded it lower. Measurements "
        "are automatic, and never change a region's class or grade.",
        f"- Percentages typed by a person: {typed_count}",
        f"- Segments named by a person: {author_counts[Author.PERSON]}; "
        f"by a model: {author_counts[Author.MODEL]}",
    ]


def _format_split_rows(frames: Sequence[LabelledFrame], task: Task) -> list[str]:
    rows = []
    for split in (*Split, None):
        if split_frames := [frame for frame in frames if frame.split == split]:
            cells = (
                split or "unsplit",
                len(split_frames),
                sum(not frame.labels[task] for frame in split_frames),
                sum(len(frame.labels[task]) for frame in split_frames),
                sum(frame.model_labelled for frame in split_frames),
                len({frame.patient for frame in split_frames} - {None}),
            )
            rows.append(f"| {' | '.join(map(str, cells))} |")
    return rows


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\|<>\[\]`*])", r"\\\1", " ".join(text.split()))
