"""The frame-level lesion classifier."""
