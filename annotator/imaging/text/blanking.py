"""Finding and blanking text that is burned into the pixels.

The detection network takes over 100 ms for a whole frame, so it runs only on crops around dense
strokes: many sharp edges of alternating sign in a row, which an X-ray projection rarely has.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from annotator.imaging.text.detector import TextLine, detect_text_lines
from learners.shapes import Image, SizeHW, get_size_hw

type TextMask = Image
"""1 on text and 0 elsewhere, in the size of the frame."""
type Crop = tuple[slice, slice]

# The minimum intensity step at a stroke's edge. Downsampling also sharpens the edges of vessels.
MIN_EDGE_CONTRAST = 15
MIN_DOWNSAMPLED_EDGE_CONTRAST = 25
MIN_DOWNSAMPLED_SIZE_PX = 200
STROKE_WINDOW_WH = (32, 5)
MIN_EDGES_IN_WINDOW = 16
CROP_MARGIN_XY = (40, 16)
CROP_EDGE_PX = 4
CROP_EXPANSION_XY = (96, 24)
MAX_DETECTOR_RUNS_PER_CROP = 4
# Vertical and very large text is searched for at this interval in a cine, other text on each frame.
FULL_SEARCH_INTERVAL = 4
_SOBEL_GAIN = 4
# Doubles the contrast of white text on a bright background, such as the lung.
_HIGHLIGHT_CURVE = np.interp(range(256), (0, 200, 255), (0, 160, 255)).round().astype(np.uint8)


def find_text(frames: Sequence[Image]) -> TextMask:
    """Return the union of the text on all `frames` of one series.

    The network examines a location once, however many frames have strokes there.
    """
    text_mask = np.zeros_like(frames[0])
    searches = list(_create_searches(get_size_hw(text_mask)))
    for index, frame in enumerate(frames):
        enhanced = np.asarray(cv2.LUT(frame, _HIGHLIGHT_CURVE), np.uint8)
        for search in searches[:1] if index % FULL_SEARCH_INTERVAL else searches:
            search.add_text(enhanced, text_mask)
    return text_mask


def blank_text(image: Image, text_mask: TextMask) -> Image:
    """Return `image` with each block of `text_mask` filled with the block's median intensity.

    A black rectangle would have edges that a model can mistake for a vessel's.
    """
    if not text_mask.any():
        return image
    blanked = image.copy()
    label_count, labels, bounds, _ = cv2.connectedComponentsWithStats(text_mask)
    for label in range(1, label_count):
        left, top, width, height, _ = bounds[label]
        crop = np.s_[top : top + height, left : left + width]
        block = labels[crop] == label
        blanked[crop][block] = np.median(image[crop][block])
    return blanked


@dataclass
class _Search:
    """A search at one scale and in one direction. `examined` has the size of its view."""

    downsampling_factor: int
    is_vertical: bool
    examined: Image

    def add_text(self, frame: Image, text_mask: TextMask) -> None:
        """Add to `text_mask` the text in `frame` at strokes that were not examined before."""
        view = self._create_view(frame)
        is_full_size = self.downsampling_factor == 1
        strokes = _find_dense_strokes(
            view, MIN_EDGE_CONTRAST if is_full_size else MIN_DOWNSAMPLED_EDGE_CONTRAST
        )
        if not (strokes > self.examined).any():
            return
        strokes &= (self.examined | self._create_view(text_mask)) ^ 1
        covered = cv2.dilate(self._create_view(text_mask) | strokes, np.ones((5, 5)))
        self.examined[covered > 0] = 1
        view_mask = np.zeros_like(view)
        for crop in _list_crops(strokes):
            _draw_text_near(crop, view, strokes, view_mask)
        upright = np.rot90(view_mask) if self.is_vertical else view_mask
        resized = cv2.resize(upright, frame.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        text_mask[resized > 0] = 1

    def _create_view(self, image: Image) -> Image:
        scale = 1 / self.downsampling_factor
        view = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        view = cv2.rotate(view, cv2.ROTATE_90_CLOCKWISE) if self.is_vertical else view
        return np.asarray(view, np.uint8)


def _create_searches(size_hw: SizeHW) -> Iterator[_Search]:
    factor = 1
    while factor == 1 or min(size_hw) / factor >= MIN_DOWNSAMPLED_SIZE_PX:
        height, width = (round(size / factor) for size in size_hw)
        yield _Search(factor, False, np.zeros((height, width), np.uint8))
        yield _Search(factor, True, np.zeros((width, height), np.uint8))
        factor *= 2


def _find_dense_strokes(image: Image, min_contrast: int) -> Image:
    """Return a mask of the falling edges that have many rising and falling edges beside them."""
    gradient = cv2.Sobel(image, cv2.CV_16S, 1, 0)
    threshold = _SOBEL_GAIN * min_contrast
    is_dense = np.ones(image.shape, bool)
    for edges in (gradient > threshold, gradient < -threshold):
        edges[:, 1:] &= ~edges[:, :-1]  # An edge counts once, however wide it is.
        counts = cv2.boxFilter(
            edges.view(np.uint8),
            -1,
            STROKE_WINDOW_WH,
            normalize=False,
            borderType=cv2.BORDER_CONSTANT,
        )
        is_dense &= counts >= MIN_EDGES_IN_WINDOW
        if not is_dense.any():
            break
    return (is_dense & edges).view(np.uint8)


def _list_crops(strokes: Image) -> Iterable[Crop]:
    margin_x, margin_y = CROP_MARGIN_XY
    merged = cv2.dilate(strokes, np.ones((2 * margin_y + 1, 2 * margin_x + 1)))
    contours, _ = cv2.findContours(merged, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for left, top, width, height in map(cv2.boundingRect, contours):
        yield np.s_[top : top + height, left : left + width]


def _draw_text_near(crop: Crop, image: Image, strokes: Image, text_mask: TextMask) -> None:
    """Draw the text in `crop` into `text_mask`, expanding the crop while text reaches its edge."""
    for _ in range(MAX_DETECTOR_RUNS_PER_CROP):
        lines = _select_lines(detect_text_lines(image[crop]), strokes[crop])
        crop_mask = np.zeros_like(image[crop])
        for line in lines:
            # The network tends to omit a line's faint first or last character.
            line.draw(crop_mask, extension_px=line.height_px)
        text_mask[crop] |= crop_mask
        if (expanded := _expand_crop(crop, crop_mask, get_size_hw(image))) == crop:
            return
        crop = expanded


def _select_lines(lines: Sequence[TextLine], strokes: Image) -> list[TextLine]:
    """Return the convincing lines, and others of a similar height, such as initials.

    The network also detects a tortuous vessel or a catheter tip, as one large character.
    """
    heights = [line.height_px for line in lines if _is_convincing(line, strokes)]
    return [line for line in lines if line.height_px <= 1.5 * max(heights, default=0)]


def _is_convincing(line: TextLine, strokes: Image) -> bool:
    """Whether `line` is a long line over dense strokes, or a small word of high probability."""
    line_mask = np.zeros_like(strokes)
    line.draw(line_mask)
    stroke_count = int(np.count_nonzero(line_mask & strokes))
    aspect_ratio = line.length_px / line.height_px
    is_long_line = line.probability >= 0.6 and aspect_ratio >= 2.5 and stroke_count >= 12
    is_small_word = line.probability >= 0.8 and aspect_ratio >= 1.4 and line.height_px <= 36
    return is_long_line or (is_small_word and stroke_count > 0)


def _expand_crop(crop: Crop, crop_mask: TextMask, size_hw: SizeHW) -> Crop:
    def expand(indices: slice, mask: TextMask, step: int, size: int) -> slice:
        start = max(0, indices.start - step) if mask[:CROP_EDGE_PX].any() else indices.start
        stop = min(size, indices.stop + step) if mask[-CROP_EDGE_PX:].any() else indices.stop
        return slice(start, stop)

    step_x, step_y = CROP_EXPANSION_XY
    return (
        expand(crop[0], crop_mask, step_y, size_hw[0]),
        expand(crop[1], crop_mask.T, step_x, size_hw[1]),
    )
