"""DICOM SEG and structured reports that refer to the original instances."""
