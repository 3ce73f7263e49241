"""Mask images, paired with the images that they label."""
