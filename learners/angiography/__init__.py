"""Methods for X-ray coronary angiograms."""
