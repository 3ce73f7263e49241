"""nnU-Net's dataset layout."""
