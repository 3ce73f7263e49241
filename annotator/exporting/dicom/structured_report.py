"""Builds a study's TID 1500 measurement report, with one group for each finding."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import SegmentationStorage

from annotator.exporting.dicom import measurements
from annotator.exporting.dicom.findings import Finding
from annotator.exporting.dicom.measurements import Observers, add_observer
from annotator.exporting.dicom.originals import OriginalInstance, derive_uid
from annotator.exporting.dicom.segmentation import describe_series, get_segmentation_uids
from annotator.formats.dicom_seg import PRODUCT, PRODUCT_VERSION, get_category_and_type
from learners.shapes import Box, Mask

SERIES_NUMBER = 9002
_MAX_NAME_BYTES = 64

type _Group = (
    sr.MeasurementsAndQualitativeEvaluations
    | sr.PlanarROIMeasurementsAndQualitativeEvaluations
    | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
)


def build_structured_report(instances: Sequence[OriginalInstance]) -> sr.ComprehensiveSR:
    """Return the report on `instances`, which have the same study and the same kind of author.

    It is never verified or final, since nobody has signed the document itself.
    """
    device = _build_device_observer()
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=device),
        procedure_reported=codes.SCT.CoronaryArteriography,
        imaging_measurements=[
            _build_group(instance, finding, device)
            for instance in instances
            for finding in instance.results.findings
        ],
        title=codes.DCM.ImagingMeasurementReport,
    )
    evidence = [instance.header for instance in instances]
    evidence += [_build_segmentation_header(each) for each in instances if each.region_findings]
    keys = sorted(instance.key for instance in instances)
    return sr.ComprehensiveSR(
        evidence,
        content[0],
        series_instance_uid=derive_uid(keys, "series"),
        series_number=SERIES_NUMBER,
        sop_instance_uid=derive_uid(keys, "instance"),
        instance_number=1,
        manufacturer=PRODUCT,
        software_versions=PRODUCT_VERSION,
        series_description=describe_series(instances[0]),
    )


def _build_group(
    instance: OriginalInstance, finding: Finding, device: sr.ObserverContext
) -> _Group:
    author = device if finding.reader is None else _build_person_observer(finding.reader)
    model_name = instance.results.model_name
    parameters = [f"model: {model_name}"] if model_name else None
    algorithm = sr.AlgorithmIdentification(PRODUCT, PRODUCT_VERSION, parameters)
    observers = Observers(author, device, algorithm)
    build = _build_region_group if finding.region else _build_negative_group
    group: _Group = build(instance, finding, observers)
    add_observer(group[0], author)
    return group


def _build_region_group(
    instance: OriginalInstance, finding: Finding, observers: Observers
) -> _Group:
    """Give an outline as coordinates on the original frame, and a mask as its segment."""
    region = finding.region
    assert region
    header, shape = instance.header, instance.get_original_shape(finding)
    source = header.SOPClassUID, header.SOPInstanceUID, instance.get_frame_numbers(finding)
    build_group: Callable[..., _Group]
    if isinstance(shape, Mask):
        segment = sr.ReferencedSegment(
            SegmentationStorage,
            get_segmentation_uids(instance)[1],
            segment_number=instance.region_findings.index(finding) + 1,
            source_images=[sr.SourceImageForSegmentation(*source)],
        )
        build_group = partial(
            sr.VolumetricROIMeasurementsAndQualitativeEvaluations, referenced_segment=segment
        )
    else:
        points_xy = (shape.to_polygon() if isinstance(shape, Box) else shape).points_xy
        closed_xy = np.clip([*points_xy, points_xy[0]], 0, (header.Columns, header.Rows))
        outline = sr.ImageRegion("POLYLINE", closed_xy, sr.SourceImageForRegion(*source))
        build_group = partial(
            sr.PlanarROIMeasurementsAndQualitativeEvaluations, referenced_region=outline
        )
    category, finding_type = get_category_and_type(region, instance.task)
    return build_group(
        sr.TrackingIdentifier(*instance.get_tracking_uid_and_id(finding)),
        finding_category=category,
        finding_type=finding_type,
        algorithm_id=observers.algorithm if finding.reader is None else None,
        finding_sites=measurements.list_finding_sites(region, observers),
        measurements=measurements.list_measurements(region, finding.mm_per_px, observers),
        text_evaluations=list(measurements.list_text_evaluations(region, observers)),
    )


def _build_negative_group(
    instance: OriginalInstance, finding: Finding, observers: Observers
) -> _Group:
    """State the absence as text: a viewer that ignores modifiers would show a negated code."""
    header = instance.header
    verb = "detected" if finding.reader is None else "marked"
    text = f"No {instance.task} {verb}"
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(*instance.get_tracking_uid_and_id(finding)),
        algorithm_id=observers.algorithm if finding.reader is None else None,
        text_evaluations=[measurements.build_text(codes.DCM.Comment, text, observers.author)],
        source_images=[
            sr.SourceImageForMeasurementGroup(
                header.SOPClassUID, header.SOPInstanceUID, instance.get_frame_numbers(finding)
            )
        ],
    )


def _build_device_observer() -> sr.ObserverContext:
    attributes = sr.DeviceObserverIdentifyingAttributes(derive_uid(PRODUCT), name=PRODUCT)
    return sr.ObserverContext(codes.DCM.Device, attributes)


def _build_person_observer(reader: str) -> sr.ObserverContext:
    """Put `reader` in the family name, without the characters that delimit a DICOM name."""
    name = re.sub(r"[\\^=\x00-\x1f]", " ", reader).encode()[: _MAX_NAME_BYTES - 1]
    attributes = sr.PersonObserverIdentifyingAttributes(f"{name.decode(errors='ignore')}^")
    return sr.ObserverContext(codes.DCM.Person, attributes)


def _build_segmentation_header(instance: OriginalInstance) -> Dataset:
    """Return what the list of evidence needs of the SEG, so that no SEG stays in memory."""
    header = Dataset()
    header.StudyInstanceUID, header.SOPClassUID = (
        instance.header.StudyInstanceUID,
        SegmentationStorage,
    )
    header.SeriesInstanceUID, header.SOPInstanceUID = get_segmentation_uids(instance)
    return header
