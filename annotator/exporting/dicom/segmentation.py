"""Builds the DICOM SEG of one original instance, with one segment for each region."""

from copy import deepcopy

import highdicom as hd
from pydicom.uid import SecondaryCaptureImageStorage

from annotator.exporting.dicom.originals import OriginalInstance, derive_uid
from annotator.formats.dicom_seg import build_segmentation, describe_segment
from learners.regions import Author

SERIES_NUMBER = 9001


def get_segmentation_uids(instance: OriginalInstance) -> tuple[str, str]:
    """Return the series UID and the instance UID of the SEG of `instance`."""
    return derive_uid(instance.key, "series"), derive_uid(instance.key, "instance")


def build_instance_segmentation(instance: OriginalInstance) -> hd.seg.Segmentation:
    """Return the SEG of `instance`, which must have a region. SEG frame N holds segment N."""
    findings, header = instance.region_findings, instance.header
    is_automatic = instance.results.author is Author.MODEL
    descriptions = []
    for number, finding in enumerate(findings, 1):
        algorithm_type = "SEMIAUTOMATIC" if finding.is_from_suggestion else "MANUAL"
        description = describe_segment(
            number, finding.region, instance.task, "AUTOMATIC" if is_automatic else algorithm_type
        )
        description.TrackingUID, description.TrackingID = instance.get_tracking_uid_and_id(finding)
        descriptions.append(description)
    # highdicom segments a cine only if it has 3D geometry, so it is given a still in its place.
    still = deepcopy(header)
    still.SOPClassUID = SecondaryCaptureImageStorage
    segmentation = build_segmentation(
        still,
        [
            instance.get_original_shape(finding).to_mask((header.Rows, header.Columns))
            for finding in findings
        ],
        descriptions,
        series_number=SERIES_NUMBER,
        series_description=describe_series(instance),
        uids=get_segmentation_uids(instance),
    )
    _refer_to_original(segmentation, instance)
    return segmentation


def describe_series(instance: OriginalInstance) -> str:
    """Return the Series Description, which is all that a PACS shows in its list of series."""
    is_automatic = instance.results.author is Author.MODEL
    origin = "model-labelled, unverified" if is_automatic else "readings"
    return f"Research only: {instance.task}, {origin}"


def _refer_to_original(segmentation: hd.seg.Segmentation, instance: OriginalInstance) -> None:
    """Give each reference the original's SOP class, and each SEG frame its source frame."""
    for element in segmentation.iterall():
        if element.keyword == "ReferencedSOPClassUID":
            element.value = instance.header.SOPClassUID
    frame_groups = segmentation.PerFrameFunctionalGroupsSequence
    for finding, groups in zip(instance.region_findings, frame_groups, strict=True):
        if frame_numbers := instance.get_frame_numbers(finding):
            # All frames share one item until it is copied.
            derivation = deepcopy(groups.DerivationImageSequence[0])
            derivation.SourceImageSequence[0].ReferencedFrameNumber = frame_numbers
            groups.DerivationImageSequence = [derivation]
