"""Maps labels between stored and displayed pixel coordinates under an EXIF orientation."""

from dataclasses import replace
from functools import partial

import numpy as np

from annotator.imaging.images import (
    IMAGE_SUFFIXES,
    UPRIGHT,
    read_image,
    read_image_size,
    read_orientation,
)
from annotator.imaging.records import LabelledFrame
from learners.shapes import Homography, SizeHW


def orient_frame(frame: LabelledFrame) -> LabelledFrame:
    """Return `frame` as displayed, with `as_stored` set if its file has an EXIF orientation.

    The labels are in displayed coordinates, unless `frame.size_hw` matches only the stored pixels,
    which means that the labelling tool ignored the orientation.
    """
    path = frame.file
    if not path or path.suffix.lower() not in IMAGE_SUFFIXES:
        return frame
    if (orientation := read_orientation(path)) == UPRIGHT:
        return frame
    displayed_hw = read_image_size(path)
    stored_hw = read_image_size(path, apply_orientation=False)
    to_display = _build_display_homography(stored_hw, orientation)
    if frame.size_hw == displayed_hw:
        displayed, stored = frame, _warp_labels(frame, np.linalg.inv(to_display), stored_hw)
    else:
        displayed, stored = _warp_labels(frame, to_display, displayed_hw), frame
    stored = replace(stored, load=partial(read_image, path, apply_orientation=False))
    return replace(displayed, as_stored=stored)


def _build_display_homography(stored_hw: SizeHW, orientation: int) -> Homography:
    height, width = stored_hw
    x, y, flipped_x, flipped_y = (1, 0, 0), (0, 1, 0), (-1, 0, width), (0, -1, height)
    rows = {
        2: (flipped_x, y),
        3: (flipped_x, flipped_y),
        4: (x, flipped_y),
        5: (y, x),
        6: (flipped_y, x),
        7: (flipped_y, flipped_x),
        8: (y, flipped_x),
    }[orientation]
    return np.array([*rows, (0, 0, 1)], float)


def _warp_labels(frame: LabelledFrame, homography: Homography, size_hw: SizeHW) -> LabelledFrame:
    labels = {
        task: tuple(
            replace(region, shape=region.shape.warp(homography, size_hw)) for region in regions
        )
        for task, regions in frame.labels.items()
    }
    return replace(frame, size_hw=size_hw, labels=labels)
