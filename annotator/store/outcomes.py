"""Classifying what a reader did with each served region.

Label Studio's own `origin` field misses moved polygons, so the shapes are compared instead.
"""

from annotator.store.tables import Outcome, RegionsById
from learners.regions import Author, Region
from learners.shapes import Mask, Shape

SAME_SHAPE_TOLERANCE_PX = 0.05


def classify_outcomes(
    served_regions: RegionsById, annotated_regions: RegionsById
) -> dict[str, Outcome]:
    """Return the outcome of every region id that occurs in either argument."""
    outcomes = dict.fromkeys(served_regions, Outcome.DELETED)
    for region_id, region in annotated_regions.items():
        if region_id not in served_regions:
            outcomes[region_id] = Outcome.ADDED
        elif is_same_region(served_regions[region_id], region):
            outcomes[region_id] = Outcome.ACCEPTED
        else:
            outcomes[region_id] = Outcome.EDITED
    return outcomes


def is_same_region(first: Region, second: Region) -> bool:
    """Return whether the regions have the same shape, and the same values by a person."""
    has_same_values = get_reader_values(first) == get_reader_values(second)
    return has_same_values and is_same_shape(first.shape, second.shape)


def get_reader_values(region: Region) -> tuple[object, ...]:
    """Return all that a person can state about `region`, other than its shape."""
    segment = region.segment if region.segment_author is Author.PERSON else None
    severity = region.grade, region.reader_percent
    return region.label, severity, segment, region.is_stent, region.attributes


def is_same_shape(first: Shape, second: Shape) -> bool:
    """Compare masks exactly, and other shapes within `SAME_SHAPE_TOLERANCE_PX`."""
    if first == second or isinstance(first, Mask) or isinstance(second, Mask):
        return first == second
    return bool(first.geometry().hausdorff_distance(second.geometry()) < SAME_SHAPE_TOLERANCE_PX)
