"""Recording which stills are the consecutive frames of one run."""

from collections.abc import Sequence

from annotator.ingestion.frames import FrameIngester, compute_frame_key
from learners.shapes import Image


def record_sequence(ingester: FrameIngester, stills: Sequence[Image]) -> None:
    """Number the frames that the consecutive `stills` were added as, so that they are linked."""
    keys = [compute_frame_key(ingester.workspace, image) for image in stills]
    frames = list(filter(None, map(ingester.find_frame, keys)))
    # Adding a part of a known sequence again must not split it.
    if len({frame.sequence_id for frame in frames}) == 1 and frames[0].sequence_id:
        return
    sequence_id = ingester.workspace.pseudonymize("sequence", " ".join(keys))
    for index, frame in enumerate(frames):
        frame.sequence_id, frame.sequence_index = sequence_id, index
