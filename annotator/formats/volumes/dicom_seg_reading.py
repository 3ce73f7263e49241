"""Reads a DICOM SEG as a mask of the CT volume that it refers to."""

import numpy as np
from nibabel.affines import apply_affine
from pydicom import Dataset
from pydicom.pixels.utils import iter_pixels

from annotator.formats.nnunet.metadata import CORONARY_LABEL_NAME
from annotator.imaging.dicom.header import get_text
from annotator.imaging.dicom.reader import read_dicom_file
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.volumes.dicom_series import LPS_TO_RAS, DicomLabelFile
from annotator.imaging.volumes.grid import VoxelGrid
from annotator.imaging.volumes.records import VolumeMask
from learners.ct.slices import UNLABELLED, LabelMap
from learners.errors import UserError
from learners.tasks import VESSEL

UNLABELLED_SEGMENT_NAME = "unread"
# The slices of an accepted series lie up to this far from an even grid.
MAX_OFFSET_VOXELS = 0.2


def read_seg(file: DicomLabelFile, grid: VoxelGrid) -> VolumeMask:
    """Return the segments on `grid`. Where they overlap, the later one wins.

    The mask is model-labelled if the algorithm type of any segment is AUTOMATIC.
    """
    with sanitize_errors():
        seg = read_dicom_file(file.path)
        segmentation_type = get_text(seg, "SegmentationType")
        if segmentation_type != "BINARY":
            raise UserError(
                f"Segmentation Type {segmentation_type[:16]!r} is not BINARY; "
                "save the mask as a binary SEG or as NIfTI"
            )
        names = {item.SegmentNumber: _get_segment_name(item) for item in seg.SegmentSequence}
        labels = tuple(
            name for name in dict.fromkeys(names.values()) if name != UNLABELLED_SEGMENT_NAME
        )
        if len(labels) >= UNLABELLED:
            raise UserError(
                f"the SEG has {len(labels)} segments, past the limit of {UNLABELLED - 1}"
            )
        values = {label: value for value, label in enumerate(labels, 1)} | {
            UNLABELLED_SEGMENT_NAME: UNLABELLED
        }
        classes = _rasterize_frames(
            seg, grid, {number: values[name] for number, name in names.items()}
        )
        algorithms = {get_text(item, "SegmentAlgorithmType") for item in seg.SegmentSequence}
    if len(labels) == 1 and CORONARY_LABEL_NAME.search(labels[0]):
        labels = (VESSEL,)
    classes = grid.to_canonical(classes)
    return VolumeMask(file.name, grid, classes, labels, "AUTOMATIC" in algorithms, file.path)


def _get_segment_name(segment: Dataset) -> str:
    return " ".join(get_text(segment, "SegmentLabel").split()) or f"label {segment.SegmentNumber}"


def _rasterize_frames(seg: Dataset, grid: VoxelGrid, value_by_segment: dict[int, int]) -> LabelMap:
    """Place each marked pixel by its position, since writers crop, flip and omit frames."""
    classes = np.zeros(grid.shape, np.uint8)
    to_voxels = np.linalg.inv(LPS_TO_RAS @ grid.affine)
    frames = iter_pixels(seg)
    for groups, frame in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
        groups = Dataset({**seg.SharedFunctionalGroupsSequence[0], **groups})
        orientation = np.array(groups.PlaneOrientationSequence[0].ImageOrientationPatient, float)
        spacing_mm = np.array(groups.PixelMeasuresSequence[0].PixelSpacing, float)
        steps_mm = orientation.reshape(2, 3)[::-1] * spacing_mm[:, None]
        origin_mm = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        positions = apply_affine(to_voxels, origin_mm + np.argwhere(frame) @ steps_mm)
        indices = positions.round().astype(int)
        is_inside = ((indices >= 0) & (indices < grid.shape)).all()
        step_voxels = np.linalg.norm(steps_mm @ to_voxels[:3, :3].T, axis=1)
        is_aligned = np.allclose(positions, indices, rtol=0, atol=MAX_OFFSET_VOXELS)
        if not (is_inside and is_aligned and np.allclose(step_voxels, 1, atol=0.01)):
            raise UserError(
                "the SEG's pixels are not on the voxels of its CT series "
                f"(tolerance: {MAX_OFFSET_VOXELS} voxels); resample it first"
            )
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        classes[tuple(indices.T)] = value_by_segment[number]
    return classes
