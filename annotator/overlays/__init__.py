"""Images of frames with their regions and diameter profiles drawn on them."""
