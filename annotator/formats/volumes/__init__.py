"""CT volumes and their masks: NIfTI, DICOM series and DICOM SEG."""
