"""Key-frame selection and tracking in cines."""
