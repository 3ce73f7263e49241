"""File lookup, validation, naming and manifest code that all annotation formats share."""
