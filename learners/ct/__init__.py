"""Coronary CT: learners for volumes and their slices, and phantoms to test them on."""
