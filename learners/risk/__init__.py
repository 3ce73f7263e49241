"""A patient's risk of disease, from a clinical table and the diameters along their vessels."""
