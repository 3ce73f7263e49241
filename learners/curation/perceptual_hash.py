"""Near-duplicate search by a 512-bit perceptual hash that ignores size, contrast and noise."""

import cv2
import numpy as np
from numpy.typing import NDArray

from learners.shapes import Image

WORD_COUNT = 8
MAX_HAMMING_DISTANCE = 110
MAX_FIRST_WORD_DISTANCE = 22


def compute_perceptual_hash(image: Image) -> bytes:
    """Return the signs of the mid-frequency DCT coefficients, which represent the vessels.

    The border is excluded, because a machine's collimator is the same for every patient.
    """
    thumbnail = cv2.resize(image, (64, 64), interpolation=cv2.INTER_AREA)[6:-6, 6:-6].astype(
        np.float32
    )
    signs = cv2.dct(cv2.subtract(thumbnail, cv2.GaussianBlur(thumbnail, (0, 0), 2)))[:24, :24] > 0
    centre_block, outer_blocks = signs[8:16, 8:16], (signs[:8, 8:], signs[8:, :8], signs[8:16, 16:])
    return np.packbits(
        np.concatenate([centre_block, *outer_blocks, signs[16:, 8:]], axis=None)
    ).tobytes()


class PerceptualHashIndex:
    """Perceptual hashes by frame id. A search filters on the first 64-bit word first."""

    def __init__(self) -> None:
        self._words: NDArray[np.uint64] = np.zeros((WORD_COUNT, 1024), np.uint64)
        self._ids: list[int] = []

    def add(self, frame_id: int, perceptual_hash: bytes) -> None:
        """Add a frame's hash to the index."""
        if len(self._ids) == self._words.shape[1]:
            self._words = np.hstack([self._words, np.zeros_like(self._words)])
        self._words[:, len(self._ids)] = np.frombuffer(perceptual_hash, np.uint64)
        self._ids.append(frame_id)

    def find_similar(self, perceptual_hash: bytes) -> list[int]:
        """Return the ids of the frames whose hash is within `MAX_HAMMING_DISTANCE`."""
        words = np.frombuffer(perceptual_hash, np.uint64)
        first_word_distances = np.bitwise_count(self._words[0, : len(self._ids)] ^ words[0])
        shortlist = np.flatnonzero(first_word_distances <= MAX_FIRST_WORD_DISTANCE)
        distances = np.bitwise_count(self._words[:, shortlist] ^ words[:, None]).sum(axis=0)
        return [self._ids[index] for index in shortlist[distances <= MAX_HAMMING_DISTANCE]]
