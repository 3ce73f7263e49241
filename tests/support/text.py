"""Burned-in text for tests."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def draw_text(image, text="DOE^JANE 4711", origin_xy=(8, 4), size_px=16, intensity=255):
    """Return a copy of `image` with `text`, and a mask of the text's pixels."""
    layer = Image.new("L", image.shape[::-1])
    ImageDraw.Draw(layer).text(origin_xy, text, 255, ImageFont.load_default(size_px))
    opacity = np.asarray(layer) / 255
    return (image * (1 - opacity) + intensity * opacity).round().astype(np.uint8), opacity > 0.3
