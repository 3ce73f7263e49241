"""Writes a volume's DICOM SEG, and the de-identified copy of the CT series that it refers to.

The original UIDs identify a patient and are never stored, so the SEG cannot refer to them. The copy
has the original voxels at the original positions.
"""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.valuerep import format_number_as_ds

from annotator.formats.volumes.dicom_seg_reading import UNLABELLED_SEGMENT_NAME
from annotator.imaging.volumes.dicom_series import LPS_TO_RAS
from annotator.imaging.volumes.grid import VoxelGrid
from annotator.imaging.volumes.records import VolumeMask
from learners.ct.slices import UNLABELLED
from learners.ct.volume import Volume
from learners.shapes import Float64Array
from learners.tasks import VESSEL

_PRODUCT = "angio-annotator"


def write_series(
    volume: Volume,
    grid: VoxelGrid,
    patient_id: str,
    directory: Path,
    *,
    is_deidentified: bool = False,
) -> list[Dataset]:
    """Write `volume` as a CT series, built from the voxels and `grid` alone.

    Args:
        patient_id: A pseudonym, which is written as is.
        is_deidentified: The voxels were scanned for burned-in text and contain none. Only then do
            the files declare that the identity is removed.

    Returns:
        The written slices, for `write_seg`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    affine, study_uid, series_uid, frame_of_reference_uid = (
        LPS_TO_RAS @ grid.affine,
        hd.UID(),
        hd.UID(),
        hd.UID(),
    )
    slices: list[Dataset] = []
    for slice_index, plane in enumerate(grid.from_canonical(volume.hu).T):
        image = hd.SOPClass(
            study_instance_uid=study_uid,
            series_instance_uid=series_uid,
            series_number=1,
            sop_instance_uid=hd.UID(),
            sop_class_uid=uid.CTImageStorage,
            instance_number=slice_index + 1,
            modality="CT",
            manufacturer=_PRODUCT,
            transfer_syntax_uid=uid.ExplicitVRLittleEndian,
            patient_id=patient_id,
        )
        image.set_pixel_data(
            np.ascontiguousarray(plane), "MONOCHROME2", 16, generate_instance_uid=False
        )
        image.FrameOfReferenceUID, image.PositionReferenceIndicator = frame_of_reference_uid, None
        _set_image_geometry(image, affine, slice_index)
        _set_deidentification_tags(image, is_deidentified)
        image.save_as(directory / f"{slice_index + 1:04}.dcm", enforce_file_format=True)
        slices.append(image)
    return slices


def write_seg(mask: VolumeMask, slices: Sequence[Dataset], path: Path) -> None:
    """Write a SEG that refers to `slices` from `write_series`. Unknown voxels get a segment."""
    classes, labels = mask.grid.from_canonical(mask.classes).T, mask.labels
    if (is_unknown := classes == UNLABELLED).any():
        labels = (*labels, UNLABELLED_SEGMENT_NAME)
        classes = np.where(is_unknown, np.uint8(len(labels)), classes)
    hd.seg.Segmentation(
        source_images=slices,
        pixel_array=np.ascontiguousarray(classes),
        segmentation_type="BINARY",
        segment_descriptions=[
            _build_segment_description(segment_number, label, mask.model_labelled)
            for segment_number, label in enumerate(labels, 1)
        ],
        series_instance_uid=hd.UID(),
        series_number=2,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer=_PRODUCT,
        manufacturer_model_name=_PRODUCT,
        software_versions=version(_PRODUCT),
        device_serial_number="0",
        series_description="model-labelled" if mask.model_labelled else "readings",
        omit_empty_frames=bool(classes.any()),
        specific_character_set="ISO_IR 192",
    ).save_as(path)


def _set_image_geometry(image: Dataset, affine: Float64Array, slice_index: int) -> None:
    steps_mm = np.linalg.norm(affine[:3, :3], axis=0)
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    image.ImagePositionPatient = _format_decimal_strings(
        affine[:3, 3] + slice_index * affine[:3, 2]
    )
    image.ImageOrientationPatient = _format_decimal_strings(
        (affine[:3, :2] / steps_mm[:2]).T.ravel()
    )
    image.PixelSpacing = _format_decimal_strings(steps_mm[1::-1])
    [image.SliceThickness] = _format_decimal_strings(steps_mm[2:])
    image.RescaleSlope, image.RescaleIntercept = 1, 0
    image.KVP = image.AcquisitionNumber = image.PatientPosition = image.Laterality = None


def _set_deidentification_tags(image: Dataset, is_deidentified: bool) -> None:
    image.PatientIdentityRemoved = "YES" if is_deidentified else "NO"
    if is_deidentified:
        image.BurnedInAnnotation = "NO"
        image.DeidentificationMethod = (
            "Rebuilt from voxels without text; patient id is a keyed hash"
        )


def _format_decimal_strings(numbers: Float64Array) -> list[str]:
    return [format_number_as_ds(segment_number) for segment_number in numbers.tolist()]


def _build_segment_description(
    segment_number: int, label: str, model_labelled: bool
) -> hd.seg.SegmentDescription:
    anatomy, algorithm_family = codes.SCT.AnatomicalStructure, codes.DCM.ArtificialIntelligence
    algorithm = hd.AlgorithmIdentificationSequence(_PRODUCT, algorithm_family, version(_PRODUCT))
    return hd.seg.SegmentDescription(
        segment_number,
        label.replace("\\", "/").encode()[:64].decode(errors="ignore"),
        anatomy,
        codes.SCT.CoronaryArtery if label == VESSEL else anatomy,
        algorithm_type="AUTOMATIC" if model_labelled else "MANUAL",
        algorithm_identification=algorithm if model_labelled else None,
    )
