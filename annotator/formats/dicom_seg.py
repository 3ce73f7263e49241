"""DICOM SEG export: for each frame, a Secondary Capture image and a SEG that refers to it."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from annotator.formats.base.label_names import get_class_name
from annotator.formats.base.writer import DatasetExporter, get_frame_stem, get_split_name
from annotator.imaging.records import LabelledFrame
from learners.regions import Author, Region
from learners.shapes import BinaryMask
from learners.tasks import Task

PRODUCT = "angio-annotator"
PRODUCT_VERSION = version(PRODUCT)
_ABNORMAL, _ANATOMY = codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.AnatomicalStructure
_CATEGORY_AND_TYPE_BY_TASK = {
    Task.STENOSIS: (_ABNORMAL, codes.SCT.Stenosis),
    Task.LESION: (_ABNORMAL, codes.SCT.Lesion),
    Task.VESSELS: (_ANATOMY, codes.SCT.CoronaryArtery),
    Task.SEGMENTS: (_ANATOMY, codes.SCT.CoronaryArtery),
}


def write(exporter: DatasetExporter) -> None:
    """Write SPLIT/images/STEM.dcm and SPLIT/seg/STEM.dcm, with one study for each patient."""
    study_uids: dict[str, hd.UID] = defaultdict(hd.UID)
    for frame_number, frame in enumerate(exporter.frames, 1):
        key = frame.patient or frame.series or frame.name
        patient_id = hashlib.sha256(key.encode()).hexdigest()[:16] if not frame.patient else key
        source = _build_source_image(frame, patient_id[:64], study_uids[patient_id], frame_number)
        segmentation = _build_frame_segmentation(frame, exporter.task, source)
        # Set afterwards: a SEG that inherits a spacing needs a slice thickness to be read back.
        if spacing := frame.acquisition.mm_per_px:
            source.PixelSpacing = [f"{spacing:.6g}"] * 2
            source.PixelSpacingCalibrationType = "GEOMETRY"
            source.PixelSpacingCalibrationDescription = "At the patient, from the source's header"
        source.save_as(
            exporter.prepare_path(f"{get_split_name(frame)}/images/{get_frame_stem(frame)}.dcm")
        )
        segmentation.save_as(
            exporter.prepare_path(f"{get_split_name(frame)}/seg/{get_frame_stem(frame)}.dcm")
        )
        exporter.count_omitted_fields(frame, "score", "measurement")
        exporter.record_frame(frame, b"")


def _build_source_image(
    frame: LabelledFrame, patient_id: str, study_uid: hd.UID, frame_number: int
) -> hd.sc.SCImage:
    """Build the image from pixels alone, so that no tag of the original file is copied."""
    image = hd.sc.SCImage(
        pixel_array=frame.load(),
        photometric_interpretation="MONOCHROME2",
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=study_uid,
        series_instance_uid=hd.UID(),
        series_number=2 * frame_number - 1,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer=PRODUCT,
        patient_id=patient_id,
    )
    # highdicom requires an orientation. The real one is unknown, which DICOM encodes as empty.
    image.PatientOrientation = []
    image.Modality, image.BodyPartExamined = "XA", "HEART"
    image.PatientIdentityRemoved = "YES" if frame.is_deidentified else "NO"
    if frame.is_deidentified:
        image.BurnedInAnnotation = "NO"
        image.DeidentificationMethod = "Rebuilt from pixels; text blanked; patient id is a hash"
    return image


def _build_frame_segmentation(
    frame: LabelledFrame, task: Task, source: hd.sc.SCImage
) -> hd.seg.Segmentation:
    # A SEG requires at least one segment, so a negative frame gets an empty one.
    regions: Sequence[Region | None] = frame.labels[task] or [None]
    masks = [region.shape.to_mask(frame.size_hw) for region in frame.labels[task]]
    algorithm_type = "AUTOMATIC" if frame.model_labelled else "MANUAL"
    return build_segmentation(
        source,
        masks or [np.zeros(frame.size_hw, bool)],
        [describe_segment(n, region, task, algorithm_type) for n, region in enumerate(regions, 1)],
        series_number=source.SeriesNumber + 1,
        series_description=f"{task}, model-labelled" if frame.model_labelled else str(task),
        uids=(hd.UID(), hd.UID()),
    )


def build_segmentation(
    source: Dataset,
    masks: Sequence[BinaryMask],
    descriptions: Sequence[hd.seg.SegmentDescription],
    *,
    series_number: int,
    series_description: str,
    uids: tuple[str, str],
) -> hd.seg.Segmentation:
    """Return a SEG of the single frame `source`, with one frame and segment for each mask.

    Args:
        uids: The SEG's series UID and instance UID.
    """
    segmentation = hd.seg.Segmentation(
        source_images=[source],
        pixel_array=np.stack(masks, axis=-1)[np.newaxis],
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        series_instance_uid=uids[0],
        series_number=series_number,
        sop_instance_uid=uids[1],
        instance_number=1,
        manufacturer=PRODUCT,
        manufacturer_model_name=PRODUCT,
        software_versions=PRODUCT_VERSION,
        device_serial_number="0",
        series_description=series_description,
        omit_empty_frames=False,
    )
    segmentation.PatientOrientation = source.get("PatientOrientation")
    return segmentation


def describe_segment(
    number: int, region: Region | None, task: Task, algorithm_type: str
) -> hd.seg.SegmentDescription:
    """Describe the segment `number`, which is empty if `region` is None.

    Args:
        algorithm_type: `MANUAL`, `SEMIAUTOMATIC` or `AUTOMATIC`.
    """
    algorithm = hd.AlgorithmIdentificationSequence(
        PRODUCT, codes.DCM.ArtificialIntelligence, PRODUCT_VERSION
    )
    return hd.seg.SegmentDescription(
        number,
        _format_segment_label(region) if region else f"{task}: none",
        *get_category_and_type(region, task),
        algorithm_type=algorithm_type,
        algorithm_identification=None if algorithm_type == "MANUAL" else algorithm,
    )


def get_category_and_type(region: Region | None, task: Task) -> tuple[Code, Code]:
    """Return the SNOMED CT codes of what `region` outlines."""
    if region and region.is_occlusion:
        return _ABNORMAL, codes.SCT.Occlusion
    if region and region.is_stent and not region.grade:
        return codes.SCT.PhysicalObject, codes.SCT.Stent
    return _CATEGORY_AND_TYPE_BY_TASK[task]


def _format_segment_label(region: Region) -> str:
    name = f"segment {region.label}" if region.label[0].isdigit() else get_class_name(region)
    grade = None if region.is_mild else region.grade
    prefix = "segment" if region.segment_author is Author.PERSON else "predicted segment"
    return ", ".join(filter(None, (name, grade, region.segment and f"{prefix} {region.segment}")))
