"""Records the starter's training frames: python -m benchmarks.public_frames DATA.

`evaluate` and `simulate` recognise those frames by the perceptual hashes that this writes.
"""

from pathlib import Path

import typer

from annotator.evaluation.public_frames import write_public_frame_hashes
from benchmarks.distilled.sources import read_box_frames, split_arcade
from learners.registry import STARTER


def record_training_frames(data: Path, model_directory: Path = STARTER) -> None:
    """Hash the frames under `data` that the starter's weights are fitted on."""
    stenosis_frames, syntax_frames, _ = split_arcade(data)
    frames = stenosis_frames + syntax_frames
    for name in ("cadica", "danilov"):
        frames += read_box_frames(data, name, "train")
    write_public_frame_hashes((frame.load() for frame in frames), model_directory)


if __name__ == "__main__":
    typer.run(record_training_frames)
