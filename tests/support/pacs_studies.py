"""Synthetic angiograms with complete headers, as a PACS holds them."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from tests.support.dicom_cd import IDENTIFIERS
from tests.support.factories import draw_texture

NAME, PATIENT_ID, BIRTH_DATE, INSTITUTION, UID_ROOT, ACCESSION = IDENTIFIERS


def make_instance(study_number, instance_number=1, pixels=None, **tags):
    """Return an XA instance, by default a unique still. Study N is of day N of March 2024."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality = uid.XRayAngiographicImageStorage, "XA"
    dataset.PatientName, dataset.PatientID = f"{NAME}^A", f"{PATIENT_ID}-{study_number}"
    dataset.PatientBirthDate, dataset.PatientSex = BIRTH_DATE, "F"
    dataset.InstitutionName, dataset.ReferringPhysicianName = INSTITUTION, ""
    dataset.StudyDate, dataset.StudyTime = f"202403{study_number:02}", "101500"
    dataset.StudyID, dataset.AccessionNumber = "1", f"{ACCESSION}-{study_number}"
    dataset.StudyInstanceUID = f"{UID_ROOT}.{study_number}"
    dataset.SeriesInstanceUID = f"{dataset.StudyInstanceUID}.{instance_number}"
    dataset.SOPInstanceUID = f"{dataset.SeriesInstanceUID}.1"
    dataset.SeriesNumber, dataset.InstanceNumber = instance_number, 1
    dataset.PatientOrientation = ""
    if pixels is None:
        pixels = draw_texture(100 * study_number + instance_number)
    dataset.set_pixel_data(np.asarray(pixels), "MONOCHROME2", 8, generate_instance_uid=False)
    dataset.update(tags)
    dataset.preamble = bytes(128)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.file_meta.FileMetaInformationGroupLength = 0
    return dataset
