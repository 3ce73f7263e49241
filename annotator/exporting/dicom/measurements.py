"""Describes one region in a structured report's terms. Each value names who made it."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from learners.regions import Author, Measurement, Region
from learners.tasks import SEGMENT_NAMES

_SCT = codes.SCT
_PIXELS = Code("{pixels}", "UCUM", "pixels")
# The SYNTAX segments that equal a code of CID 3014. The others get only "coronary artery".
_SITE_BY_SEGMENT = {
    "1": _SCT.ProximalRightCoronaryArtery,
    "2": _SCT.MidRightCoronaryArtery,
    "3": _SCT.DistalRightCoronaryArtery,
    "4": _SCT.PosteriorDescendingRightCoronaryArtery,
    "5": _SCT.LeftMainCoronaryArtery,
    "6": _SCT.ProximalLeftAnteriorDescendingCoronaryArtery,
    "7": _SCT.MidLeftAnteriorDescendingCoronaryArtery,
    "8": _SCT.DistalLeftAnteriorDescendingCoronaryArtery,
    "9": _SCT._1stDiagonalCoronaryArtery,
    "10": _SCT._2ndDiagonalCoronaryArtery,
    "11": _SCT.ProximalCircumflexCoronaryArtery,
    "12": _SCT.IntermediateArteryRamus,
    "12a": _SCT._1stMarginalCoronaryArtery,
    "12b": _SCT._2ndMarginalCoronaryArtery,
    "13": _SCT.DistalCircumflexCoronaryArtery,
    "14a": _SCT._1stLeftPosterolateralCoronaryArtery,
    "14b": _SCT._2ndLeftPosterolateralCoronaryArtery,
    "15": _SCT.LeftPosteriorDescendingCircumflexCoronaryArtery,
    "16a": _SCT._1stRightPosterolateralCoronaryArtery,
    "16b": _SCT._2ndRightPosterolateralCoronaryArtery,
    "16c": _SCT._3rdRightPosterolateralCoronaryArtery,
}


@dataclass(frozen=True)
class Observers:
    """The region's `author`, who is a reader or the `device`, and the automatic method."""

    author: sr.ObserverContext
    device: sr.ObserverContext
    algorithm: sr.AlgorithmIdentification


def add_observer(item: Dataset, observer: sr.ObserverContext) -> None:
    """Give the content item `item` its own observation context, which replaces its parent's."""
    item.ContentSequence = [*item.get("ContentSequence", ()), *map(deepcopy, observer)]


def list_finding_sites(region: Region, observers: Observers) -> list[sr.FindingSite]:
    """Return the coronary segment of `region`, or else the coronary arteries as a whole."""
    segment, observer = _get_segment(region, observers)
    site = sr.FindingSite(_SITE_BY_SEGMENT.get(segment or "", _SCT.CoronaryArtery))
    if segment:
        add_observer(site, observer)
    return [site]


def list_text_evaluations(region: Region, observers: Observers) -> Iterator[sr.TextEvaluation]:
    """Yield the SYNTAX segment, and the grade, stent and attributes that a reader chose."""
    segment, observer = _get_segment(region, observers)
    if segment:
        name = f" ({SEGMENT_NAMES[segment]})" if segment in SEGMENT_NAMES else ""
        yield build_text(codes.DCM.Comment, f"SYNTAX segment {segment}{name}", observer)
    if region.grade:
        yield build_text(_SCT.Severity, region.grade.caption, observers.author)
    if region.is_stent and region.grade:
        yield build_text(codes.DCM.Comment, "In-stent lesion", observers.author)
    for name, value in region.attributes.items():
        yield build_text(codes.DCM.Comment, f"{name}: {value}", observers.author)


def build_text(name: Code, text: str, observer: sr.ObserverContext) -> sr.TextEvaluation:
    """Return `text` as a child of a measurement group, stated by `observer`."""
    evaluation = sr.TextEvaluation(name, text)
    add_observer(evaluation[0], observer)
    return evaluation


def list_measurements(
    region: Region, mm_per_px: float | None, observers: Observers
) -> list[sr.Measurement]:
    """Return the reader's percentage, and then the automatic measurements and the score."""
    automatic = []
    if region.measurement and not region.is_occlusion:
        automatic += _convert_measurement(region.measurement, mm_per_px, observers.algorithm)
    if region.score is not None:
        percent = round(100 * region.score, 1)
        automatic.append(
            sr.Measurement(
                codes.DCM.CertaintyOfFinding,
                percent,
                codes.UCUM.Percent,
                algorithm_id=observers.algorithm,
            )
        )
    for measurement in automatic:
        add_observer(measurement[0], observers.device)
    if region.reader_percent is None:
        return automatic
    typed = sr.Measurement(
        _SCT.LumenDiameterStenosis,
        region.reader_percent,
        codes.UCUM.Percent,
        method=codes.DCM.ManualEntry,
    )
    add_observer(typed[0], observers.author)
    return [typed, *automatic]


def _convert_measurement(
    measurement: Measurement, mm_per_px: float | None, algorithm: sr.AlgorithmIdentification
) -> list[sr.Measurement]:
    scale, unit = (mm_per_px, codes.UCUM.Millimeter) if mm_per_px else (1, _PIXELS)
    diameter, reference = _SCT.VesselLumenDiameter, codes.DCM.InterpolatedLocalReference
    rows = (
        (_SCT.LumenDiameterStenosis, measurement.percent, codes.UCUM.Percent, None),
        (diameter, measurement.minimal_diameter_px * scale, unit, _SCT.Minimum),
        (diameter, measurement.reference_diameter_px * scale, unit, reference),
        (_SCT.StenoticLesionLength, measurement.length_px * scale, unit, None),
    )
    return [
        sr.Measurement(
            name,
            round(value, 2),
            value_unit,
            algorithm_id=algorithm,
            derivation=derivation,
            method=codes.DCM.EdgeDetection,
        )
        for name, value, value_unit, derivation in rows
    ]


def _get_segment(region: Region, observers: Observers) -> tuple[str | None, sr.ObserverContext]:
    """Return the SYNTAX segment that `region` is or lies in, and who named it."""
    if region.label in SEGMENT_NAMES:
        return region.label, observers.author
    is_persons = region.segment_author is Author.PERSON
    return region.segment, observers.author if is_persons else observers.device
