import cv2
import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, config, uid

from annotator.imaging.discovery.scan import find_files, scan_files


@pytest.fixture(scope="session")
def ramp_image():
    """A black-to-white ramp with a dark line. It is not square, so a transposition is detected."""
    ramp = np.tile(np.linspace(0, 255, 64).round().astype(np.uint8), (48, 1))
    return cv2.line(ramp, (30, 5), (55, 40), 40, 3)


@pytest.fixture(scope="session")
def make_dicom():
    def make(pixels, bits=8, photometric="MONOCHROME2", **tags):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SOPClassUID, dataset.Modality = uid.XRayAngiographicImageStorage, "XA"
        dataset.PatientName, dataset.PatientID = "Müller^Zelda", "PX4711"
        dataset.StudyInstanceUID, dataset.SOPInstanceUID = "1.2.826.0.1.77", "1.2.826.0.1.77.5"
        dataset.set_pixel_data(pixels, photometric, bits, generate_instance_uid=False)
        with config.disable_value_validation():
            dataset.update(tags)
        return dataset

    return make


@pytest.fixture
def scan_one(tmp_path):
    """Scan a pydicom Dataset or a path, and return its only result."""

    def scan(source, name="IM1", **options):
        if isinstance(source, Dataset):
            source.save_as(tmp_path / name, enforce_file_format=True)
            source = tmp_path / name
        (item,) = scan_files(find_files([source]), **options)
        return item

    return scan
