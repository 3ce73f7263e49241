"""The implementation of the public Python API. Import its names from `annotator`."""
