"""Selecting the key frames of a cine, and the range in which the arteries are filled."""

from collections.abc import Sequence

import cv2
import numpy as np

from learners.shapes import Float32Array, Image

WORKING_SIZE_PX = 128
_CLOSING_KERNEL = np.ones((7, 7), np.uint8)
_INTERIOR_MASK = np.pad(np.ones((WORKING_SIZE_PX - 8, WORKING_SIZE_PX - 8), np.float32), 4)
_BACKGROUND_KERNEL_PX = (15, 15)
_DARK_FLOOR = 0.25
_NOISE_FACTOR = 3.0
_MIN_DARKNESS = 0.03
_MAX_DARKNESS = 0.25
_MIN_VESSEL_LENGTH_PX = 12
_MIN_KEY_FRAME_FILL_FRACTION = 0.8
_MIN_INFLOW_FRACTION = 0.7
_MIN_PEAK_FRACTION = 0.78
_MIN_INFLOW_RATIO = 1.15
_MAX_COSINE_SIMILARITY = 0.85
_MIN_GAP_FRAMES = 4


def select_key_frames(frames: Sequence[Image], max_count: int = 3) -> list[int]:
    """Return up to `max_count` ascending indices of filled, sharp and dissimilar frames.

    A cine in which the amount of contrast barely changes gives one frame.
    """
    if len(frames) <= 1:
        return [0][: len(frames)]
    thumbnails = [downsample_frame(frame) for frame in frames]
    vessel_maps = [_compute_vesselness(frame) for frame in thumbnails]
    contrast_amounts = _measure_contrast(thumbnails, vessel_maps)
    filling, baseline, peak = _compute_filling(contrast_amounts)
    if peak == 0:
        return [int(contrast_amounts.argmax()) if contrast_amounts.any() else len(frames) // 2]
    filled_indices = np.flatnonzero(
        filling >= baseline + _MIN_KEY_FRAME_FILL_FRACTION * (peak - baseline)
    )
    scores = {
        int(index): filling[index] * _measure_sharpness(thumbnails[index], vessel_maps[index])
        for index in filled_indices
    }
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    return sorted(
        _select_dissimilar(
            ranked, vessel_maps, max_count if peak > _MIN_INFLOW_RATIO * baseline else 1
        )
    )


def find_filled_range(frames: Sequence[Image]) -> range:
    """Return the indices from the end of the contrast's wash-in to the start of its wash-out.

    The range includes every key frame.
    """
    if len(frames) <= 1:
        return range(len(frames))
    thumbnails = [downsample_frame(frame) for frame in frames]
    filling, baseline, peak = _compute_filling(
        _measure_contrast(thumbnails, list(map(_compute_vesselness, thumbnails)))
    )
    # The second limit keeps a cine that is filled throughout from losing its faintest phase.
    threshold = min(baseline + _MIN_INFLOW_FRACTION * (peak - baseline), _MIN_PEAK_FRACTION * peak)
    indices = np.flatnonzero(filling >= threshold)
    return range(indices[0], indices[-1] + 1)


def _measure_contrast(
    thumbnails: Sequence[Float32Array], vessel_maps: Sequence[Float32Array]
) -> Float32Array:
    sums = np.array([vessel_map.sum() for vessel_map in vessel_maps])
    return np.asarray(sums * _is_exposure_stable(thumbnails), np.float32)


def _compute_filling(contrast_amounts: Float32Array) -> tuple[Float32Array, float, float]:
    """Return each frame's contrast without spikes, and its lowest and highest level."""
    # A median of three keeps a flash or a glitch from setting the peak.
    median_filtered = np.median(
        [
            np.r_[contrast_amounts[1], contrast_amounts[:-1]],
            contrast_amounts,
            np.r_[contrast_amounts[1:], contrast_amounts[-2]],
        ],
        0,
    )
    filling = np.minimum(contrast_amounts, median_filtered)
    return filling, filling[filling > 0].min(initial=filling.max()), filling.max()


def downsample_frame(frame: Image) -> Float32Array:
    """Return `frame` as a square of `WORKING_SIZE_PX`."""
    # Halving is several times as quick as any other ratio.
    while min(frame.shape) >= 2 * WORKING_SIZE_PX:
        height, width = frame.shape[0] // 2, frame.shape[1] // 2
        cropped = frame[: 2 * height, : 2 * width]
        halved = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
        frame = np.asarray(halved, frame.dtype)
    square = cv2.resize(frame, (WORKING_SIZE_PX, WORKING_SIZE_PX), interpolation=cv2.INTER_AREA)
    return square.astype(np.float32)


def _is_exposure_stable(thumbnails: Sequence[Float32Array]) -> Float32Array:
    """Return 0 for frames far from the median brightness, as during exposure control, else 1."""
    brightness = np.array([frame.mean() for frame in thumbnails]) + 1
    return np.asarray(np.abs(np.log(brightness / np.median(brightness))) < 0.5, dtype=np.float32)


def _compute_vesselness(frame: Float32Array) -> Float32Array:
    """Return the squared attenuation of long, thin, dark structures.

    Step edges, such as the diaphragm and the shutters, give no response. Each frame is processed
    alone, so panning has no effect.
    """
    closed = cv2.morphologyEx(frame, cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    darkness = (closed - frame) / (closed + (_DARK_FLOOR * frame.mean() + 1))
    # A thin strip of shutter at the image border would otherwise count as a vessel.
    darkness *= _INTERIOR_MASK
    exposed_darkness = darkness[::3, ::3][closed[::3, ::3] > 0]
    noise = (
        float(
            np.partition(exposed_darkness, exposed_darkness.size // 2)[exposed_darkness.size // 2]
        )
        if exposed_darkness.size
        else 0.0
    )
    mask = darkness > max(_MIN_DARKNESS, _NOISE_FACTOR * noise)
    _, label_map, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    is_long = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1) >= _MIN_VESSEL_LENGTH_PX
    is_long[0] = False
    # Squared, so that contrast counts for far more than the many faint ribs and lung markings.
    return np.asarray(
        np.minimum(darkness, _MAX_DARKNESS) ** 2 * is_long.take(label_map), dtype=np.float32
    )


def _measure_sharpness(frame: Float32Array, vessel_map: Float32Array) -> float:
    """Return the ratio of fine to coarse detail on the vessels, which motion blur reduces."""
    vessel_mask = vessel_map > 0
    fine = np.abs(frame - cv2.blur(frame, (3, 3)))[vessel_mask].sum()
    coarse = np.abs(frame - cv2.blur(frame, _BACKGROUND_KERNEL_PX))[vessel_mask].sum()
    return float(fine / (coarse + 1e-6))


def _select_dissimilar(
    ranked_indices: Sequence[int], vessel_maps: Sequence[Float32Array], max_count: int
) -> list[int]:
    selected: dict[int, Float32Array] = {}
    for index in ranked_indices:
        if len(selected) == max_count:
            break
        if any(abs(index - other) < _MIN_GAP_FRAMES for other in selected):
            continue
        pattern = np.asarray(cv2.blur(vessel_maps[index], (3, 3)), dtype=np.float32).ravel()
        pattern /= np.linalg.norm(pattern)
        if all(pattern @ other < _MAX_COSINE_SIMILARITY for other in selected.values()):
            selected[index] = pattern
    return list(selected)
