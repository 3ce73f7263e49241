"""The evaluation report: per-frame and per-patient tables, and one HTML page."""
