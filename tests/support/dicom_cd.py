"""A synthetic patient's DICOM CD, with an identifier in every tag and path that can hold one."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from tests.support.factories import get_phantom

IDENTIFIERS = ("Testperson", "PX4711", "19510203", "Testklinik", "1.2.826.0.1.77", "ACC998877")


def set_encapsulated_frames(dataset, transfer_syntax, streams):
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.PixelData = encapsulate([bytes(stream) for stream in streams])
    dataset["PixelData"].VR = "OB"
    return dataset


def write_cd(directory):
    name, patient_id, birth_date, institution, uid_root, accession = IDENTIFIERS
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality = uid.XRayAngiographicImageStorage, "XA"
    dataset.PatientName, dataset.PatientID, dataset.PatientBirthDate = (
        f"{name}^A",
        patient_id,
        birth_date,
    )
    dataset.InstitutionName, dataset.AccessionNumber, dataset.ImageComments = (
        institution,
        accession,
        name,
    )
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID = (
        uid_root,
        f"{uid_root}.1",
        f"{uid_root}.5",
    )
    dataset.PixelSpacing, dataset.CineRate = [0.2, 0.2], 15
    dataset.PositionerPrimaryAngle, dataset.PositionerSecondaryAngle = -30, 20
    cine = np.stack([np.roll(get_phantom(1000).image, 2 * index, axis=1) for index in range(8)])
    dataset.set_pixel_data(cine, "MONOCHROME2", 8, generate_instance_uid=False)
    (dicom_directory := directory / f"{name} {birth_date}" / "DICOM").mkdir(parents=True)
    dataset.save_as(dicom_directory / f"{name}_{uid_root}.5", enforce_file_format=True)
    return directory
