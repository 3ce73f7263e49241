"""Centreline Dice (clDice), which weighs thin and thick vessels by their length alone."""

from skimage.morphology import skeletonize

from learners.regions import Regions
from learners.shapes import BinaryMask, SizeHW, rasterize_union


def compute_centreline_dice(predicted: Regions, true: Regions, size_hw: SizeHW) -> float:
    """Return the harmonic mean of the fraction of each union's skeleton inside the other union.

    It is 1 if both are empty.
    """
    predicted_mask, true_mask = (
        rasterize_union((region.shape for region in regions), size_hw)
        for regions in (predicted, true)
    )
    if not (predicted_mask.any() and true_mask.any()):
        return float(predicted_mask.any() == true_mask.any())
    precision = _compute_skeleton_coverage(predicted_mask, true_mask)
    sensitivity = _compute_skeleton_coverage(true_mask, predicted_mask)
    return 2 * precision * sensitivity / (precision + sensitivity or 1)


def _compute_skeleton_coverage(mask: BinaryMask, cover: BinaryMask) -> float:
    return float(cover[skeletonize(mask)].mean())
