"""Separates unlabelled from negative slices, in a mask that has no value for unknown voxels."""

import numpy as np

from learners.ct.slices import UNLABELLED, LabelMap
from learners.errors import UserError
from learners.shapes import BoolArray

MIN_SPARSE_PLANE_COUNT = 3


def mark_unlabelled_slices(classes: LabelMap) -> LabelMap:
    """Return `classes` with its empty slices `UNKNOWN`, if it is empty or drawn on single slices.

    The empty slices above and below a continuous structure stay negatives.
    """
    is_labelled = classes.any(axis=(1, 2))
    if _is_sparse(is_labelled):
        return np.where(is_labelled[:, None, None], classes, np.uint8(UNLABELLED))
    projection = classes.any(axis=0)
    for has_label in (projection.any(axis=0), projection.any(axis=1)):
        if has_label.sum() >= MIN_SPARSE_PLANE_COUNT and _is_sparse(has_label):
            raise UserError(
                f"the mask is drawn on {has_label.sum()} single coronal or sagittal planes, so no "
                "axial slice is complete; interpolate between the planes first"
            )
    return classes


def _is_sparse(has_label: BoolArray) -> bool:
    """Return whether no plane has a label, or most of those that do have two empty neighbours."""
    padded = np.pad(has_label, 1)
    is_isolated = has_label & ~padded[:-2] & ~padded[2:]
    return bool(not has_label.any() or is_isolated.sum() > has_label.sum() / 2)
