"""Centrelines, diameters and lesions of coronary arteries in CT."""
