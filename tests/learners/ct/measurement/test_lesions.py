import numpy as np
import pytest

from learners.ct.measurement.lesions import compute_cad_rads, measure_lesions

START, END = (5, 8, 8), (65, 8, 8)


def build_profile(percent, centre=0.5, half_length=0.08):
    def diameter(fractions):
        dip = (1 + np.cos(np.pi * np.clip((fractions - centre) / half_length, -1, 1))) / 2
        return (3.8 - 1.4 * fractions) * (1 - percent / 100 * dip)

    return diameter


def find_lesions(segmentation):
    return measure_lesions(
        segmentation.vessels, [vessel.stenosis_fraction > 0.2 for vessel in segmentation.vessels]
    )


@pytest.mark.parametrize("seed", range(4))
def test_measure_lesions_is_accurate_at_any_orientation(segment_tubes, seed):
    rng = np.random.default_rng(seed)
    ends = rng.permutation([(7, *rng.uniform(6, 29, 2)), (63, *rng.uniform(6, 29, 2))])
    percent, length_mm = rng.uniform(35, 80), np.linalg.norm(ends[1] - ends[0])
    [lesion] = find_lesions(segment_tubes((*ends, build_profile(percent, centre=0.4))))
    assert lesion.percent == pytest.approx(percent, abs=4)
    assert lesion.position_mm == pytest.approx(ends[0] + 0.4 * (ends[1] - ends[0]), abs=1)
    assert lesion.from_ostium_mm == pytest.approx(0.4 * length_mm, abs=3)
    assert lesion.reference_diameter_mm == pytest.approx(3.24, abs=0.15)
    assert lesion.minimal_area_mm2 == pytest.approx(8.24 * (1 - percent / 100) ** 2, abs=0.3)
    assert lesion.length_mm == pytest.approx(0.8 * 0.16 * length_mm, abs=2)


def test_measure_lesions_ignores_tapering_and_bifurcations(segment_tubes):
    segmentation = segment_tubes(
        (START, END, build_profile(0)),
        ((25, 8, 8), (55, 28, 20), lambda fractions_along: 2.4 - fractions_along),
    )
    assert [vessel.centreline.tree_index for vessel in segmentation.vessels] == [0, 0]
    assert find_lesions(segmentation) == []


def test_measure_lesions_counts_a_shared_lesion_once(segment_tubes):
    branch = ((40, 8, 8), (60, 28, 20), lambda fractions_along: 2.2)
    assert (
        len(find_lesions(segment_tubes((START, END, build_profile(60, centre=0.3)), branch))) == 1
    )


def test_refine_segmentation_separates_trees_and_drops_fragments(segment_tubes):
    small = ((10, 13, 8), (35, 13, 8), lambda fractions_along: 1.8)
    fragment = ((50, 28, 28), (52, 28, 28), lambda fractions_along: 2)
    segmentation = segment_tubes((START, END, build_profile(0)), small, fragment)
    assert [vessel.centreline.tree_index for vessel in segmentation.vessels] == [0, 1]
    assert segmentation.mask[40, 26, 16]
    assert not segmentation.mask[102, 56, 56]
    assert segmentation.rejected[102, 56, 56] == 1


@pytest.mark.parametrize(("gap_mm", "category"), [(1.5, 4), (6, 5)])
def test_refine_segmentation_bridges_gaps_and_long_gaps_are_occlusions(
    segment_tubes, gap_mm, category
):
    def interrupted_profile(fractions):
        return build_profile(0)(fractions) * (60 * np.abs(fractions - 0.5) > gap_mm / 2)

    segmentation = segment_tubes((START, END, interrupted_profile))
    [lesion] = find_lesions(segmentation)
    assert compute_cad_rads([lesion.percent]) == category
    assert segmentation.mask[120, 16, 16]


@pytest.mark.parametrize(
    ("percents", "category"),
    [
        ([], 0),
        ([24.4], 1),
        ([24.6], 2),
        ([30, 49], 2),
        ([69, 20], 3),
        ([70], 4),
        ([99], 4),
        ([100], 5),
    ],
)
def test_compute_cad_rads_uses_the_most_severe_lesion(percents, category):
    assert compute_cad_rads(percents) == category
