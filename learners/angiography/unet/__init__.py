"""The default learner: one U-Net for stenoses, vessels and segments."""
