"""Predicting a lesion's polygon from a click or a box."""

from functools import cache
from pathlib import Path

import numpy as np

from learners.angiography.click.window import (
    WINDOW_SIZE_PX,
    Prompt,
    crop_window,
    encode_prompt,
    locate_window,
)
from learners.angiography.contours import find_components
from learners.inference.runtime import OnnxRuntime, sigmoid
from learners.shapes import Box, Float32Array, Image, Polygon, get_size_hw
from learners.transforms.intensity import standardize_intensity

CLICK_MODEL_PATH = Path(__file__).parents[1] / "weights" / "click" / "model.onnx"
THRESHOLD = 0.5
MIN_AREA = 5
MIN_PROMPT_OVERLAP = 0.3


def outline_at(image: Image, prompt: Prompt, model: Path = CLICK_MODEL_PATH) -> Polygon | None:
    """Return the polygon of the lesion at `prompt`, or None if there is no vessel there.

    Args:
        prompt: A click's x and y, or a box, in the pixels of `image`.
        model: The ONNX file of the one-click network.
    """
    height, width = size_hw = get_size_hw(image)
    (x, y), span_px = locate_window(prompt, size_hw)
    if not np.isfinite([x, y]).all():
        return None
    scale = WINDOW_SIZE_PX / span_px
    corner_xy = np.array([x, y]) - span_px / 2
    to_window = np.diag([scale, scale, 1])
    to_window[:2, 2] = -scale * corner_xy
    is_box = isinstance(prompt, Box)
    prompt_maps = encode_prompt(
        prompt.warp(to_window, (WINDOW_SIZE_PX, WINDOW_SIZE_PX))
        if isinstance(prompt, Box)
        else (WINDOW_SIZE_PX / 2, WINDOW_SIZE_PX / 2)
    )
    window = np.concatenate(
        [standardize_intensity(crop_window(image, to_window))[None], prompt_maps]
    )
    probability = _predict_probability(window, model)
    prompt_weights = prompt_maps[-1 if is_box else 0, ::2, ::2]
    if is_box:
        probability *= prompt_weights > 0
    components = [
        (float(prompt_weights[component.window][component.mask].sum()), component)
        for component in find_components(probability, THRESHOLD, MIN_AREA)
    ]
    prompt_overlap, component = max(components, key=lambda pair: pair[0], default=(0, None))
    polygon = (
        component.to_polygon(2 / scale)
        if component and prompt_overlap >= MIN_PROMPT_OVERLAP
        else None
    )
    if polygon is None:
        return None
    clipped = Polygon.from_points((polygon.points_xy + corner_xy).clip(0, (width, height)).round(2))
    return clipped if clipped.geometry().area else None


def _predict_probability(window: Float32Array, model: Path) -> Float32Array:
    """Return the mean of the predictions for `window` and for its horizontal flip."""
    (logits,) = _get_runtime(model)(np.stack([window, window[..., ::-1]]))
    unflipped, flipped = sigmoid(logits[:, 0])
    return np.asarray((unflipped + flipped[:, ::-1]) / 2, np.float32)


@cache
def _get_runtime(model: Path) -> OnnxRuntime:
    return OnnxRuntime(model)
