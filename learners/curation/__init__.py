"""Frame selection, near-duplicate search and label-error scores."""
