"""Reading DICOM angiograms."""
