"""Searching a PACS over DICOMweb, and retrieving and storing its instances in memory."""
