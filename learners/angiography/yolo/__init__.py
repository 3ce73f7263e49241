"""SSASS's learner: YOLO instance segmentation."""
