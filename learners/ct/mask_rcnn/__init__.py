"""Region-guided Mask R-CNN for CT slices."""
