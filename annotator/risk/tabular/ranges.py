"""The plausible range of a numeric column. A value outside it is read as missing."""

import re

import numpy as np

from learners.shapes import BoolArray, Float64Array

ValueRange = tuple[float, float]

MARGIN_WIDTHS = 3
"""How far the range extends beyond the training values, in multiples of their extent."""
MARGIN_STANDARD_DEVIATIONS = 12
"""The same distance from the mean, for a uniform distribution."""
MIN_DISTINCT_MEASUREMENTS = 7
"""Fewer distinct values may be categories, among which -1 or 9 is as valid as any other."""

_MISSING_CODE = re.compile(r"-1|-?9+(\.9+)?|-?9+[678]|-?(77+|88+)")


def fit_valid_range(numbers: Float64Array) -> ValueRange | None:
    """Return the plausible range for a training column, or None if it has no numbers.

    Conventional missing-value codes, such as 999 or -9, do not widen the range if they are
    implausible among the column's other values.
    """
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if not distinct.size:
        return None
    is_code = np.array([_MISSING_CODE.fullmatch(f"{value:.15g}") is not None for value in distinct])
    if np.count_nonzero(~is_code) >= MIN_DISTINCT_MEASUREMENTS:
        distinct = distinct[~is_outside(distinct, _widen_extent(distinct[~is_code]))]
    return _widen_extent(distinct)


def estimate_valid_range(mean: float, standard_deviation: float) -> ValueRange:
    """Return the plausible range for a column of which only these moments were stored."""
    margin = MARGIN_STANDARD_DEVIATIONS * standard_deviation
    is_positive = mean > 2 * standard_deviation
    # In a yes/no column, the rare answer is many standard deviations from the mean.
    return 0.0 if is_positive else min(0.0, mean - margin), max(1.0, mean + margin)


def is_outside(numbers: Float64Array, valid_range: ValueRange | None) -> BoolArray:
    """Return which of `numbers` are outside `valid_range`. NaN is not, and None has no limits."""
    low, high = valid_range or (-np.inf, np.inf)
    return (numbers < low) | (numbers > high)


def _widen_extent(values: Float64Array) -> ValueRange:
    low, high = float(values.min()), float(values.max())
    margin = MARGIN_WIDTHS * ((high - low) or max(1.0, abs(high)))
    return max(0.0, low - margin) if low >= 0 else low - margin, high + margin
