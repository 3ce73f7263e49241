"""Percent diameter stenosis, from a frame's pixels and a lesion's outline."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from learners.angiography.measurement.centreline import (
    find_nearest_indices,
    resample_curve,
    smooth_curve,
)
from learners.angiography.measurement.lumen import LumenSections, estimate_sections
from learners.angiography.measurement.profile import DiameterProfile, UnmeasurableReason
from learners.angiography.measurement.strip import SECTION_STEP_PX
from learners.angiography.measurement.templates import MAX_MISFIT, fit_templates
from learners.angiography.measurement.tracing import VesselTrace, get_frame_scale, trace_vessel
from learners.regions import Measurement
from learners.shapes import BoolArray, Float32Array, Image, Shape

VESSEL_WIDTH_RANGE_PX = (2.5, 46)
LESION_MARGIN_SECTIONS = 2
MAX_LESION_GROWTH_SECTIONS = 12
MIN_LESION_NARROWING = 0.3
MAX_TEMPLATE_WEIGHT = 0.85
MAX_REFERENCE_DISAGREEMENT = 0.2
MIN_REFERENCE_SECTIONS = 5
MIN_VESSEL_FRACTION = 0.5
MIN_REFERENCE_FRACTION = 0.45
# About a tenth of the training patients' boxes are unmeasurable at this limit.
MAX_EXPECTED_ERROR = 0.088
CACHED_LESION_COUNT = 64

type _TracedLumen = tuple[VesselTrace, LumenSections, slice]


def measure(image: Image, shape: Shape) -> Measurement | None:
    """Measure the stenosis inside `shape` on the 8-bit grey `image`.

    Returns:
        None if it is not measurable. `measure_profile` gives the reason.
    """
    profile = measure_profile(image, shape)
    return profile.measurement if isinstance(profile, DiameterProfile) else None


def measure_profile(image: Image, shape: Shape) -> DiameterProfile | UnmeasurableReason:
    """Return the diameters through `shape` in frame pixels, or why it is unmeasurable."""
    if (traced := _trace_lumen(image, shape)) is None:
        return UnmeasurableReason.EMPTY_SHAPE
    trace, sections, lesion = traced
    sections = _blend_template_fit(trace.patch, sections, lesion)
    scale = trace.downsampling
    centres = (sections.centres + (0.5 + 0.5j)) * scale + trace.corner
    profile = DiameterProfile(
        np.stack([centres.real, centres.imag], axis=1).astype(np.float32),
        sections.diameters_px * scale,
        sections.reference_px * scale,
        float(np.median(np.abs(np.diff(centres)))),
        lesion,
    )
    return _find_unmeasurable_reason(image, profile, sections) or profile


def estimate_narrowing(image: Image, shape: Shape) -> float:
    """Return the greatest fraction of the diameter that is lost in `shape`, or 0 if it is empty.

    Unlike `measure`, it uses the lumen network alone, and has a result for an unclear lumen too.
    """
    if (traced := _trace_lumen(image, shape)) is None:
        return 0.0
    _, sections, lesion = traced
    return float(sections.narrowings[lesion].max().clip(0, 1))


@dataclass(frozen=True)
class _Lesion:
    """A cache key that compares by value, although pixels and lists of points are unhashable."""

    values: tuple[object, ...]
    image: Image = field(compare=False)
    shape: Shape = field(compare=False)


def _trace_lumen(image: Image, shape: Shape) -> _TracedLumen | None:
    return trace_lumen_cached(_Lesion((image.tobytes(), image.shape, repr(shape)), image, shape))


@lru_cache(maxsize=CACHED_LESION_COUNT)
def trace_lumen_cached(lesion: _Lesion) -> _TracedLumen | None:
    """Trace a lesion once, since a candidate is scored and then measured."""
    trace = trace_vessel(lesion.image, lesion.shape)
    return None if trace is None else (trace, *_estimate_lumen(trace))


def _estimate_lumen(trace: VesselTrace) -> tuple[LumenSections, slice]:
    """Return the sections along `trace`, and those of the lesion.

    The first pass corrects the centreline and the scale, so that the result of the second depends
    little on the shape that the trace started from.
    """
    line = trace.centreline
    points = resample_curve(line.points, SECTION_STEP_PX)
    sections = estimate_sections(trace.patch, points, line.width_px)
    first_index, last_index = sorted(find_nearest_indices(points, line.lesion_ends))
    width_px = float(sections.reference_px[first_index : last_index + 1].mean())
    centres = np.where(sections.is_on_vessel, sections.centres, points)
    points = resample_curve(smooth_curve(centres, 2.5), SECTION_STEP_PX)
    sections = estimate_sections(trace.patch, points, width_px)
    first_index, last_index = sorted(find_nearest_indices(points, line.lesion_ends))
    start = _find_lesion_end(sections, int(first_index), -1)
    return sections, slice(start, _find_lesion_end(sections, int(last_index), 1) + 1)


def _blend_template_fit(
    patch: Float32Array, sections: LumenSections, lesion: slice
) -> LumenSections:
    """Move `sections` towards the template fit, as far as the templates explain the image.

    The templates are the more accurate on an isolated, regular vessel, and the network elsewhere.
    """
    width_px = float(sections.reference_px[lesion].mean())
    fit = fit_templates(patch, smooth_curve(sections.centres, 1), lesion, width_px)
    if (
        fit is None
        or abs(fit.reference_px[lesion].mean() / width_px - 1) > MAX_REFERENCE_DISAGREEMENT
    ):
        return sections
    weight = min(MAX_TEMPLATE_WEIGHT, 2 * (1 - fit.misfit / MAX_MISFIT))
    return replace(
        sections,
        diameters_px=weight * fit.diameters_px + (1 - weight) * sections.diameters_px,
        reference_px=weight * fit.reference_px + (1 - weight) * sections.reference_px,
        expected_errors=(1 - weight) * sections.expected_errors,
    )


def _find_lesion_end(sections: LumenSections, index: int, direction: int) -> int:
    """Move `index` outwards by a margin, and further while the lumen is narrow or narrowing.

    A shape that covers only a part of a lesion then gives the whole lesion's figure.
    """
    narrowings = sections.narrowings
    for step in range(LESION_MARGIN_SECTIONS + MAX_LESION_GROWTH_SECTIONS):
        next_index = index + direction
        if not (0 <= next_index < len(narrowings) and sections.is_on_vessel[next_index]):
            break
        is_narrow = narrowings[next_index] > min(narrowings[index], MIN_LESION_NARROWING)
        if step >= LESION_MARGIN_SECTIONS and not is_narrow:
            break
        index = next_index
    return index


def _find_unmeasurable_reason(
    image: Image, profile: DiameterProfile, sections: LumenSections
) -> UnmeasurableReason | None:
    index = profile.narrowest_index
    min_width_px, max_width_px = VESSEL_WIDTH_RANGE_PX
    if sections.is_on_vessel[profile.lesion].mean() < MIN_VESSEL_FRACTION or not (
        min_width_px <= profile.reference_px[index] <= max_width_px * get_frame_scale(image)
    ):
        return UnmeasurableReason.NO_VESSEL
    points_xy = profile.centreline_xy
    is_in_frame = ((points_xy > 1) & (points_xy < np.subtract(image.shape[::-1], 1))).all(axis=1)
    if not _covers_both_sides(is_in_frame, profile.lesion):
        return UnmeasurableReason.FRAME_EDGE
    is_wide = profile.diameters_px > MIN_REFERENCE_FRACTION * profile.reference_px[index]
    is_reference = sections.is_on_vessel & is_wide & is_in_frame
    if not _covers_both_sides(is_reference, slice(index - 3, index + 4)):
        return UnmeasurableReason.NO_REFERENCE
    if sections.expected_errors[index] > MAX_EXPECTED_ERROR:
        return UnmeasurableReason.UNCLEAR_LUMEN
    return None


def _covers_both_sides(is_usable: BoolArray, span: slice) -> bool:
    before, after = is_usable[: max(0, span.start)], is_usable[span.stop :]
    return bool(min(before.sum(), after.sum()) >= MIN_REFERENCE_SECTIONS)
