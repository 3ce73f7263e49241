"""The rows of lesions.csv and patients.csv. docs/report.md defines the columns."""

from collections.abc import Iterator, Sequence

from annotator.reports.lesions.findings import SeriesLesion
from annotator.reports.lesions.merging import (
    ArteryFinding,
    ArteryStatus,
    StudyFindings,
    StudyLesion,
)
from annotator.reports.lesions.studies import StudyLabel
from annotator.risk.tabular.writer import OutputValue
from learners.angiography.anatomy import Artery

type Row = dict[str, OutputValue]

_STUDY_COLUMNS = ("patient", "study", "visit", "days_from_baseline")
_LENGTH_COLUMNS = ("minimal_diameter_mm", "reference_diameter_mm", "length_mm")
LESION_COLUMNS = (
    *_STUDY_COLUMNS,
    *("lesion", "artery", "segment", "segment_name", "view"),
    *("percent_stenosis", "percent_min", "percent_max", "grade", "is_obstructive"),
    *_LENGTH_COLUMNS,
    *("calibration", "frame_count", "view_count", "quality"),
    *("labelled_by", "percent_by", "segment_by", "measured_percent", "score"),
    *("is_occlusion", "is_stent", "attributes", "series", "frame_index"),
)
_ARTERY_FIELDS = ("status", "percent", "grade", "segment", "labelled_by", "percent_by")
STUDY_COLUMNS = (
    *_STUDY_COLUMNS,
    *("conclusion", "diseased_vessel_count", "arteries_not_seen", "lesion_count", "series_count"),
    *("quality", "labelled_by"),
    *(f"{artery.lower()}_{name}" for artery in Artery for name in _ARTERY_FIELDS),
    "page",
)


def build_lesion_rows(label: StudyLabel, study: StudyFindings) -> Iterator[Row]:
    """Yield a row for each lesion of `study`, numbered as on its page."""
    for number, lesion in enumerate(study.lesions, 1):
        yield _build_label_cells(label) | {"lesion": number} | _build_lesion_cells(lesion)


def build_study_row(label: StudyLabel, study: StudyFindings) -> Row:
    """Return the row of patients.csv for `study`."""
    row = _build_label_cells(label) | {
        "conclusion": study.conclusion,
        "diseased_vessel_count": study.diseased_vessel_count,
        "arteries_not_seen": "; ".join(study.list_arteries(ArteryStatus.NOT_SEEN)),
        "lesion_count": len(study.lesions),
        "series_count": len(study.series),
        "quality": _format_flags(list_study_flags(label, study)),
        "labelled_by": study.labelled_by,
        "page": label.file_name,
    }
    for artery, finding in study.arteries.items():
        cells = _build_artery_cells(finding)
        row |= {f"{artery.lower()}_{name}": value for name, value in cells.items()}
    return row


def list_study_flags(label: StudyLabel, study: StudyFindings) -> list[str]:
    """Return the reasons to doubt a study's row."""
    is_flagged = {
        "patient unknown": label.patient is None,
        "study unknown": not label.key.has_study_id,
        "visit order unknown": bool(label.patient) and label.key.has_study_id and not label.visit,
        "readers disagree": any(series.is_disputed for series in study.series),
        "reading withheld": any(series.is_withheld for series in study.series),
        "awaits blind reading": any(series.awaits_blind_reading for series in study.series),
        "lesion in unknown artery": any(lesion.artery is None for lesion in study.lesions),
    }
    return [flag for flag, is_set in is_flagged.items() if is_set]


def compute_lengths_mm(lesion: SeriesLesion) -> tuple[float, ...]:
    """Return the minimal diameter, the reference diameter and the length, or no value at all."""
    measurement, calibration = lesion.region.measurement, lesion.calibration
    if not (measurement and calibration):
        return ()
    return (
        round(measurement.minimal_diameter_px * calibration.mm_per_px, 2),
        round(measurement.reference_diameter_px * calibration.mm_per_px, 2),
        round(measurement.length_px * calibration.mm_per_px, 1),
    )


def _build_label_cells(label: StudyLabel) -> Row:
    values = label.patient, label.key.study_id, label.visit, label.days_from_baseline
    return dict(zip(_STUDY_COLUMNS, values, strict=True))


def _build_lesion_cells(lesion: StudyLesion) -> Row:
    worst, region, severity = lesion.worst, lesion.worst.region, lesion.worst.severity
    min_percent, max_percent = lesion.percent_range or (None, None)
    lengths_mm = compute_lengths_mm(worst)
    return dict[str, OutputValue](zip(_LENGTH_COLUMNS, lengths_mm, strict=False)) | {
        "artery": lesion.artery,
        "segment": region.segment,
        "segment_name": region.segment_name,
        "view": worst.view,
        "percent_stenosis": severity.percent,
        "percent_min": min_percent,
        "percent_max": max_percent,
        "grade": severity.grade and severity.grade.caption,
        "is_obstructive": _format_boolean(worst.is_obstructive),
        "calibration": worst.calibration.source if worst.calibration and lengths_mm else None,
        "frame_count": lesion.frame_count,
        "view_count": len(lesion.observations),
        "quality": _format_flags(lesion.list_quality_flags()),
        "labelled_by": worst.labelled_by,
        "percent_by": severity.percent_by,
        "segment_by": region.segment and region.segment_author,
        "measured_percent": worst.measured_percent,
        "score": region.score,
        "is_occlusion": _format_boolean(region.is_occlusion),
        "is_stent": _format_boolean(lesion.is_stent),
        "attributes": "; ".join(f"{name}: {value}" for name, value in lesion.attributes.items()),
        "series": worst.series_id,
        "frame_index": worst.frame_index,
    }


def _build_artery_cells(finding: ArteryFinding) -> Row:
    cells: Row = {"status": finding.status, "labelled_by": finding.labelled_by}
    if lesion := finding.worst_lesion:
        severity = lesion.worst.severity
        cells |= {
            "percent": severity.percent,
            "grade": severity.grade and severity.grade.caption,
            "segment": lesion.worst.region.segment,
            "percent_by": severity.percent_by,
        }
    return cells


def _format_flags(flags: Sequence[str]) -> str:
    return "; ".join(flags) or "ok"


def _format_boolean(value: bool) -> str:
    return "true" if value else "false"
