"""`OriginalInstance`: what a derived object needs of the instance that it refers to."""

from copy import deepcopy
from dataclasses import dataclass, field
from uuid import NAMESPACE_OID, uuid5

import numpy as np
from pydicom import Dataset

from annotator.exporting.dicom.findings import Finding, InstanceFindings
from annotator.imaging.dicom.header import get_text, get_values
from annotator.imaging.dicom.reader import DicomSeries
from annotator.imaging.errors import sanitize_errors
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.shapes import Shape
from learners.tasks import Task

_UID_KEYWORDS = ("SOPClassUID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
# A PACS files an object by these. They are copied as they are, even if they are invalid.
_COPIED_KEYWORDS = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "StudyDescription", "AccessionNumber"),
    *("ReferringPhysicianName", "Modality", "Rows", "Columns", "PatientOrientation"),
    *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
)


@dataclass(frozen=True)
class OriginalInstance:
    """An original instance with its findings.

    Attributes:
        header: The original's identity and size, without pixels or geometry.
        key: A keyed hash of the instance's UID and its findings. Derived objects take their UIDs
            from it, so that sending the same results again adds nothing to a PACS.
    """

    header: Dataset = field(repr=False)
    frame_count: int
    task: Task
    results: InstanceFindings
    key: str

    @classmethod
    def from_series(
        cls, workspace: WorkspaceContext, series: DicomSeries, task: Task, results: InstanceFindings
    ) -> OriginalInstance:
        """Copy what is needed of `series`, or raise `UserError` if it lacks a UID."""
        header = _copy_header(series.header)
        uids = [get_text(header, keyword) for keyword in _UID_KEYWORDS]
        key = workspace.pseudonymize("results", repr((uids, task, results)))
        return cls(header, len(series.frames), task, results, key)

    @property
    def region_findings(self) -> list[Finding]:
        """The findings that have a region. Each is one segment and one frame of the SEG."""
        return [finding for finding in self.results.findings if finding.region]

    def get_frame_numbers(self, finding: Finding) -> list[int] | None:
        """Return the Referenced Frame Number, which is absent if the whole instance is meant."""
        if finding.frame_index is None or self.frame_count == 1:
            return None
        return [finding.frame_index + 1]

    def get_original_shape(self, finding: Finding) -> Shape:
        """Return the region's shape on the original's pixel grid, which may not be square."""
        assert finding.region
        size_hw = self.header.Rows, self.header.Columns
        if finding.size_hw == size_hw:
            return finding.region.shape
        scale_y, scale_x = np.divide(size_hw, finding.size_hw)
        return finding.region.shape.warp(np.diag([scale_x, scale_y, 1.0]), size_hw)

    def get_tracking_uid_and_id(self, finding: Finding) -> tuple[str, str]:
        """Return the UID and the text that link a segment to its group in the report."""
        number = self.results.findings.index(finding) + 1
        return derive_uid(self.key, number), f"{self.task} {self.key[:6]}-{number}"


def derive_uid(*keys: object) -> str:
    """Return the same UID for the same `keys`."""
    return f"2.25.{uuid5(NAMESPACE_OID, repr(keys)).int}"


def _copy_header(original: Dataset) -> Dataset:
    for keyword in _UID_KEYWORDS:
        if not get_text(original, keyword):
            raise UserError(f"the header has no {keyword}, so nothing can refer to this file")
    header = Dataset()
    # Text is decoded as it is copied, and UTF-8 also covers the readers' names.
    header.SpecificCharacterSet = "ISO_IR 192"
    with sanitize_errors():
        for keyword in (*_UID_KEYWORDS, *_COPIED_KEYWORDS):
            if get_values(original, keyword):
                header.add(deepcopy(original[keyword]))
    return header
