"""Pixel input and output: file discovery, DICOM, image files, video, arrays and CT volumes."""
