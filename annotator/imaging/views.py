"""A projection's name as cardiologists write it."""

from annotator.imaging.records import Acquisition


def format_view(acquisition: Acquisition) -> str:
    """Return a text such as "RAO 30, CRA 20", or an empty string if no angle is known.

    DICOM's primary angle is positive towards LAO, and its secondary angle towards cranial.
    """
    parts = []
    if acquisition.primary_angle_deg is not None:
        angle = round(acquisition.primary_angle_deg)
        parts.append(f"{'LAO' if angle > 0 else 'RAO'} {abs(angle)}" if angle else "AP")
    if angle := round(acquisition.secondary_angle_deg or 0):
        parts.append(f"{'CRA' if angle > 0 else 'CAU'} {abs(angle)}")
    return ", ".join(parts)
