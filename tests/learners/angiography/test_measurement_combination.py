import pytest
from hypothesis import given
from hypothesis import strategies as st

from learners.angiography.measurement import combine_measurements
from learners.regions import Measurement


def create_measurements(percents):
    return [None if p is None else Measurement(10 - p / 10, 10, 30) for p in percents]


@pytest.mark.parametrize("measurements", [[], [None, None]])
def test_combine_measurements_returns_none_without_a_measurement(measurements):
    assert combine_measurements(measurements) is None


def test_combine_measurements_ignores_outliers_and_unmeasurable_frames():
    combined = combine_measurements(create_measurements([None, 5, 68, None, 70, 72, 97]))
    assert combined.measurement.percent == pytest.approx(70)
    assert (combined.frame_count, combined.representative_index) == (5, 4)


@given(st.lists(st.floats(0, 99), min_size=1, max_size=30))
def test_combine_measurements_is_within_its_range_and_independent_of_order(percents):
    combined = combine_measurements(create_measurements(percents))
    low, high = combined.percent_range
    assert min(percents) - 1e-9 <= low <= combined.measurement.percent + 1e-9
    assert combined.measurement.percent - 1e-9 <= high <= max(percents) + 1e-9
    assert combine_measurements(create_measurements(percents[::-1])).measurement == (
        combined.measurement
    )
