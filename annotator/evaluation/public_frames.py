"""Recognising the public frames that a shipped model, and so each of its descendants, has seen.

Unlike a lineage's keyed hashes, these perceptual hashes hold in every workspace, and match a copy
of a frame in another size or file format.
"""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from annotator.evaluation.frames import list_patient_keys
from annotator.imaging.records import LabelledFrame
from learners.curation.perceptual_hash import PerceptualHashIndex, compute_perceptual_hash
from learners.shapes import Image

PUBLIC_FRAMES_FILE_NAME = "public_frames.txt"


def write_public_frame_hashes(images: Iterable[Image], model_directory: Path) -> None:
    """Record that the model in `model_directory` was trained on `images`."""
    hashes = sorted({compute_perceptual_hash(image).hex() for image in images})
    (model_directory / PUBLIC_FRAMES_FILE_NAME).write_text("\n".join(hashes) + "\n")


def copy_public_frame_hashes(parent_directory: Path, model_directory: Path) -> None:
    """Give a fine-tuned model the hashes of its parent, if that has any."""
    if (path := parent_directory / PUBLIC_FRAMES_FILE_NAME).exists():
        shutil.copy(path, model_directory)


def find_public_training_frames(
    model_directory: Path, frames: Sequence[LabelledFrame]
) -> list[bool]:
    """Return whether each frame is, or nearly duplicates, a public training frame of the model."""
    path = model_directory / PUBLIC_FRAMES_FILE_NAME
    if not path.exists():
        return [False] * len(frames)
    hash_index = PerceptualHashIndex()
    for index, line in enumerate(path.read_text().split()):
        hash_index.add(index, bytes.fromhex(line))
    return [
        bool(hash_index.find_similar(compute_perceptual_hash(frame.load()))) for frame in frames
    ]


def list_unseen_indices(
    model_directories: Iterable[Path], frames: Sequence[LabelledFrame]
) -> list[int]:
    """Return the indices of the `frames` whose patient has no public training frame of a model.

    If every patient has one, all indices are returned, and the caller gets a training score.
    """
    patient_keys = list_patient_keys(frames)
    seen_keys = {
        key
        for directory in model_directories
        for key, is_seen in zip(
            patient_keys, find_public_training_frames(directory, frames), strict=True
        )
        if is_seen
    }
    indices = [index for index, key in enumerate(patient_keys) if key not in seen_keys]
    return indices or list(range(len(frames)))
