"""A plot of a straightened vessel above its diameter profile."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from learners.ct.measurement.centrelines import STEP_MM
from learners.ct.measurement.lesions import CtLesion
from learners.ct.measurement.vessels import (
    StraightenedVessel,
    build_section_grid,
    interpolate_volume,
)
from learners.ct.slices import WINDOW_HU
from learners.ct.volume import Volume
from learners.shapes import Float64Array

SECTION_SIZE_PX = 49
PIXEL_MM = 0.25
MAX_LESION_DISTANCE_MM = 1.5
_LUMEN_COLOUR, _REFERENCE_COLOUR, _LESION_COLOUR = "#1f6fb2", "#666666", "#d9541e"


def draw_straightened_vessel(
    volume: Volume, vessel: StraightenedVessel, lesions: Sequence[CtLesion], path: Path
) -> None:
    """Save two orthogonal views and the profile to `path`, marking the vessel's `lesions`."""
    points = build_section_grid(vessel.centreline.points_mm, SECTION_SIZE_PX, PIXEL_MM)
    along_mm = np.arange(len(points)) * STEP_MM
    half_mm = SECTION_SIZE_PX * PIXEL_MM / 2
    figure = Figure(figsize=(10, 5), layout="constrained")
    *views, profile = figure.subplots(3, sharex=True, height_ratios=(1, 1, 2.2))
    for view, plane in zip(
        views, (points[:, SECTION_SIZE_PX // 2], points[:, :, SECTION_SIZE_PX // 2]), strict=True
    ):
        hu = interpolate_volume(volume.hu, volume.spacing_mm, plane).T
        extent = (-STEP_MM / 2, along_mm[-1] + STEP_MM / 2, -half_mm, half_mm)
        view.imshow(hu, "gray", aspect="auto", extent=extent, interpolation="bilinear").set_clim(
            *WINDOW_HU
        )
        view.set_ylabel("mm")
    _draw_profile(profile, vessel, along_mm)
    for lesion in lesions:
        distances_mm = np.linalg.norm(vessel.centreline.points_mm - lesion.position_mm, axis=1)
        if distances_mm.min() < MAX_LESION_DISTANCE_MM:
            _draw_lesion(profile, lesion, float(along_mm[distances_mm.argmin()]))
    figure.savefig(path, dpi=110)


def _draw_profile(axes: Axes, vessel: StraightenedVessel, along_mm: Float64Array) -> None:
    is_measurable = vessel.is_measurable
    axes.plot(
        along_mm[is_measurable],
        vessel.diameters_mm[is_measurable],
        color=_LUMEN_COLOUR,
        label="lumen",
    )
    axes.plot(
        along_mm[is_measurable],
        vessel.reference_mm[is_measurable],
        "--",
        color=_REFERENCE_COLOUR,
        label="reference",
    )
    axes.set(xlabel="From the ostium (mm)", ylabel="Diameter (mm)")
    axes.set_ylim(0, 1.4 * vessel.reference_mm.max())
    axes.legend(loc="lower left", frameon=False, ncols=2)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_lesion(axes: Axes, lesion: CtLesion, position_mm: float) -> None:
    start_mm = position_mm + (lesion.span.start - lesion.section_index) * STEP_MM
    axes.axvspan(
        start_mm, start_mm + lesion.length_mm, color=_LESION_COLOUR, alpha=0.15, linewidth=0
    )
    caption = f"{lesion.percent:.0f}%\n{lesion.minimal_area_mm2:.1f} mm²"
    transform = axes.get_xaxis_transform()
    axes.text(
        position_mm, 0.98, caption, color=_LESION_COLOUR, ha="center", va="top", transform=transform
    )
