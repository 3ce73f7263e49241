"""Resolving the patient, study and split of an input file."""
