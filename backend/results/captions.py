"""The text that describes a lesion to a reader, in a clinician's words."""

from learners.regions import Author, Region


def format_caption(region: Region, *, is_blinded: bool = False) -> str:
    """Return the lesion's segment and severity, such as "mid RCA, 72% estimated".

    Args:
        is_blinded: Whether no measurement was attempted, so that none is reported as missing.
    """
    return ", ".join(filter(None, (region.segment_name, _format_severity(region, is_blinded))))


def list_details(region: Region, mm_per_px: float | None) -> list[str]:
    """Return what `format_caption` omits: sizes in millimetres, attributes and authorship."""
    details = [f"{name.replace('_', ' ')}: {value}" for name, value in region.attributes.items()]
    if (measurement := region.measurement) and mm_per_px:
        minimal_mm = measurement.minimal_diameter_px * mm_per_px
        reference_mm = measurement.reference_diameter_px * mm_per_px
        details.append(f"{minimal_mm:.1f} of {reference_mm:.1f} mm")
        details.append(f"{measurement.length_px * mm_per_px:.0f} mm long")
    if region.segment and region.segment_author is Author.MODEL:
        details.append("segment predicted")
    if region.is_mild:
        details.append("does not count as a stenosis")
    return details


def _format_severity(region: Region, is_blinded: bool) -> str:
    if region.is_occlusion:
        return "occluded stent" if region.is_stent else "total occlusion"
    if region.grade:
        percent = region.reader_percent
        severity = region.grade.caption if percent is None else f"{percent:g}%"
        return f"{severity} in a stent" if region.is_stent else severity
    if region.is_stent:
        return "stent"
    if region.measurement is None:
        return "stenosis" if is_blinded else "stenosis, not measurable"
    estimate = f"{region.measurement.percent:.0f}% estimated"
    # An estimate never changes the class, which a low one would otherwise appear to do.
    return f"{estimate}, counts as ≥50%" if region.measurement.grade.is_mild else estimate
