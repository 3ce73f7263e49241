import logging
import warnings

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from annotator.imaging import limits
from annotator.imaging.discovery.scan import SkipReason
from annotator.imaging.records import Acquisition, FileError
from learners.errors import UserError
from tests.support.dicom_cd import set_encapsulated_frames


def compute_mean_error(frame, expected):
    assert frame.dtype == np.uint8
    return np.abs(frame.astype(int) - expected).mean()


def test_read_series_agrees_across_four_compressions_of_one_angiogram(shared_data, scan_one):
    lossless, other, *lossy = (
        scan_one(shared_data / "dicom" / f"XA1_{kind}.dcm").frames[0]
        for kind in ("JPLL", "JLSL", "J2KI", "JPLY")
    )
    assert np.array_equal(lossless, other)
    assert lossless.mean() > 45
    assert all(compute_mean_error(frame, lossless) < 6 for frame in lossy)


def test_read_series_matches_pydicom_on_a_real_cine(shared_data, scan_one):
    path = shared_data / "dicom" / "cine_96_frames.dcm"
    series = scan_one(path)
    assert np.abs(np.array(series.frames, np.int16) - pydicom.dcmread(path).pixel_array).max() <= 1
    assert series.acquisition == Acquisition(-32, 2, 1000 / 33, None)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("bits", [8, 10, 16])
@pytest.mark.parametrize(
    "syntax",
    [
        *(uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian),
        *(uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.JPEGLosslessSV1),
    ],
)
def test_read_series_is_invariant_to_the_encoding(
    make_dicom, scan_one, ramp_image, syntax, bits, photometric
):
    expected = np.stack([ramp_image, ramp_image // 2, ramp_image[::-1]])
    stored = (expected if photometric == "MONOCHROME2" else ~expected) / 255 * (2**bits - 1)
    stored = stored.round().astype(np.uint8 if bits == 8 else np.uint16)
    dataset = make_dicom(stored, bits, photometric)
    if syntax == uid.JPEGLosslessSV1:
        encode = imagecodecs.jpeg8_encode
        set_encapsulated_frames(
            dataset, syntax, [encode(f, lossless=True, bitspersample=bits) for f in stored]
        )
    elif syntax == uid.JPEGLSLossless:
        set_encapsulated_frames(
            dataset, syntax, [imagecodecs.jpegls_encode(frame) for frame in stored]
        )
    elif syntax.is_compressed:
        dataset.compress(syntax)
    else:
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.PixelData = (stored if syntax.is_little_endian else stored.byteswap()).tobytes()
    assert compute_mean_error(np.array(scan_one(dataset).frames), expected) < 0.5


@pytest.mark.parametrize("implicit", [True, False])
def test_read_series_needs_no_preamble_or_suffix(
    make_dicom, scan_one, ramp_image, tmp_path, implicit
):
    dataset = make_dicom(ramp_image)
    del dataset.file_meta
    dataset.save_as(tmp_path / "a", implicit_vr=implicit)
    assert np.array_equal(scan_one(tmp_path / "a").frames[0], ramp_image)


def test_read_series_converts_colour_to_grey(make_dicom, scan_one, ramp_image):
    colour = np.dstack([ramp_image] * 3)
    jpeg = make_dicom(colour, photometric="RGB", PhotometricInterpretation="YBR_FULL_422")
    set_encapsulated_frames(jpeg, uid.JPEGBaseline8Bit, [cv2.imencode(".jpg", colour)[1]])
    palette = make_dicom(~ramp_image, photometric="PALETTE COLOR")
    for name in ("Red", "Green", "Blue"):
        palette.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        table = (np.arange(256)[::-1] * 257).astype("<u2").tobytes()
        palette.add_new(f"{name}PaletteColorLookupTableData", "OW", table)
    for dataset in (make_dicom(colour, photometric="RGB"), jpeg, palette):
        assert compute_mean_error(scan_one(dataset).frames[0], ramp_image) < 1.5


def test_read_series_applies_the_sign_and_the_rescale(make_dicom, scan_one, ramp_image):
    dataset = make_dicom(
        500 - ramp_image.astype(np.int16) * 4, 12, RescaleSlope=-1, RescaleIntercept=0
    )
    assert compute_mean_error(scan_one(dataset).frames[0], ramp_image) < 0.5


@pytest.mark.parametrize(
    ("centre", "width", "gain"), [(255, 510, 2), (32768, 65536, 1), (5000, 10, 1), (100, 0, 1)]
)
def test_read_series_applies_the_window_unless_it_clips_most_pixels(
    make_dicom, scan_one, ramp_image, centre, width, gain
):
    dataset = make_dicom(
        ramp_image.astype(np.uint16) * 4, 16, WindowCenter=centre, WindowWidth=width
    )
    assert (
        compute_mean_error(
            scan_one(dataset).frames[0], (ramp_image.astype(int) * gain).clip(0, 255)
        )
        < 1
    )


def test_read_series_drops_an_overlay_in_the_unused_bits(make_dicom, scan_one, ramp_image):
    with_overlay = ramp_image.astype(np.uint16) * 4
    with_overlay[10:20] |= 0x8000
    plain, jpeg = (make_dicom(with_overlay, 16, BitsStored=10, HighBit=9) for _ in range(2))
    stream = imagecodecs.jpeg8_encode(with_overlay, lossless=True, bitspersample=16)
    for dataset in (plain, set_encapsulated_frames(jpeg, uid.JPEGLosslessSV1, [stream])):
        assert compute_mean_error(scan_one(dataset).frames[0], ramp_image) < 0.5


SECONDARY_CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
DISTANCES = {"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 800}
STATED = {"PixelSpacing": [0.3, 0.3]}
DETECTOR = {"ImagerPixelSpacing": [0.3, 0.3]}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, None),
        (DETECTOR, None),
        (DETECTOR | {"PixelSpacing": [0.3, 0.3]}, None),
        (DETECTOR | {"EstimatedRadiographicMagnificationFactor": 1}, None),
        (DETECTOR | {"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 0}, None),
        (STATED, None),
        (STATED | DISTANCES, None),
        (STATED | {"NominalScannedPixelSpacing": [0.3, 0.3]}, None),
        (STATED | {"NominalScannedPixelSpacing": [0.4, 0.4]}, 0.3),
        (STATED | {"PixelSpacingCalibrationType": "FIDUCIAL"}, 0.3),
        (STATED | DETECTOR | DISTANCES, 0.2),
        ({"ImagerPixelSpacing": [0.6, 0.3]} | DISTANCES, 0.2),
        (DETECTOR | {"PixelSpacing": [0.2, 0.2]}, 0.2),
        (DETECTOR | {"EstimatedRadiographicMagnificationFactor": 1.5}, 0.2),
        (DETECTOR | {"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 800}, 0.2),
    ],
)
def test_read_acquisition_gives_mm_per_px_only_if_calibrated(
    make_dicom, scan_one, ramp_image, tags, expected
):
    assert scan_one(make_dicom(ramp_image, **tags)).acquisition.mm_per_px == pytest.approx(expected)


def test_read_acquisition_reads_enhanced_xa_functional_groups(make_dicom, scan_one, ramp_image):
    position, groups = Dataset(), Dataset()
    position.PositionerPrimaryAngle = 30
    groups.PositionerPositionSequence = [position]
    dataset = make_dicom(
        ramp_image, SharedFunctionalGroupsSequence=[groups], FrameTimeVector=[0, 40, 40]
    )
    assert scan_one(dataset).acquisition == Acquisition(30, None, 25, None)


def test_read_series_ignores_invalid_values_without_logging_them(
    make_dicom, scan_one, ramp_image, tmp_path, caplog
):
    tags = {"FrameTime": "77777", "PositionerPrimaryAngle": "77777", "SeriesNumber": "77777"}
    tags |= {"WindowCenter": "77777", "WindowWidth": "77777", "SOPInstanceUID": "1.77777"}
    scan_one(
        make_dicom(ramp_image.astype(np.uint16), 10, SpecificCharacterSet="ISO_IR 100", **tags)
    )
    path = tmp_path / "IM1"
    path.write_bytes(path.read_bytes().replace(b"77777", b"Zelda").replace(b"IR 100", b"Zelda "))
    with warnings.catch_warnings(record=True, action="always") as recorded_warnings:
        caplog.set_level(logging.DEBUG)
        series = scan_one(path)
        assert compute_mean_error(series.frames[0], ramp_image) < 0.5
    assert series.acquisition == Acquisition()
    assert not recorded_warnings
    assert "Zelda" not in caplog.text + repr(series)


def test_get_patient_key_groups_by_id_but_not_by_placeholder(make_dicom, scan_one, ramp_image):
    def count_patients(**tags):
        datasets = (
            make_dicom(ramp_image, StudyInstanceUID=study, **tags) for study in ("1.2", "1.3")
        )
        return len({scan_one(dataset).patient for dataset in datasets})

    assert (
        count_patients() == count_patients(PatientID="ANON17") == count_patients(PatientID="") == 1
    )
    for blank in ("", "ANONYMOUS", "Anonymized^Patient", "000000", "N/A"):
        assert count_patients(PatientID=blank, PatientName=blank) == 2


def test_series_identity_depends_on_the_pixels_and_not_the_file_name(
    make_dicom, scan_one, ramp_image
):
    first = scan_one(make_dicom(ramp_image), "a").identity
    assert scan_one(make_dicom(ramp_image), "b").identity == first
    assert scan_one(make_dicom(ramp_image // 2), "a").identity != first


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        ({"SOPClassUID": uid.CTImageStorage, "Modality": ""}, "CT image"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "MR"}, "MR image"),
        ({"SOPClassUID": uid.XRayRadiationDoseSRStorage}, "report"),
        ({"SOPClassUID": uid.ComputedRadiographyImageStorage, "Modality": ""}, "radiograph"),
        (SECONDARY_CAPTURE | {"Modality": "DX"}, "radiograph"),
        (SECONDARY_CAPTURE | {"Modality": "MG"}, "mammogram"),
        ({"SOPClassUID": uid.VLPhotographicImageStorage}, "photograph"),
        ({"SOPClassUID": uid.VideoEndoscopicImageStorage}, "endoscopic image"),
        (SECONDARY_CAPTURE | {"RecognizableVisualFeatures": "YES"}, "photograph"),
        (SECONDARY_CAPTURE | {"ConversionType": "SD"}, "scanned document or drawing"),
        (SECONDARY_CAPTURE | {"Modality": "TG"}, "image of another modality"),
        ({"SOPClassUID": uid.RTImageStorage}, "image of another modality"),
        ({"SOPClassUID": uid.RawDataStorage}, "DICOM object without an image"),
        (
            {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesDescription": "Exam Protocol"},
            "report",
        ),
    ],
)
def test_scan_skips_objects_that_are_not_angiograms(make_dicom, scan_one, ramp_image, tags, kind):
    assert scan_one(make_dicom(ramp_image, **tags)) == SkipReason(kind)


def test_read_series_requires_declared_text_unless_allowed(make_dicom, scan_one, ramp_image):
    dataset = make_dicom(ramp_image, BurnedInAnnotation="YES")
    assert scan_one(dataset).must_contain_text
    allowed = scan_one(dataset, allow_burned_in=True)
    assert (allowed.declares_text, allowed.must_contain_text) == (True, False)


def test_scan_reads_a_radiograph_with_any_modality(make_dicom, scan_one, ramp_image):
    assert len(scan_one(make_dicom(ramp_image, Modality="DX"), any_modality=True).frames) == 1


@pytest.mark.parametrize("modality", ["XA", "RF", "OT", ""])
def test_scan_reads_a_secondary_capture_of_an_angiogram(make_dicom, scan_one, ramp_image, modality):
    tags = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ConversionType": "WSD"}
    assert len(scan_one(make_dicom(ramp_image, Modality=modality, **tags)).frames) == 1


@pytest.mark.parametrize("stated_count", [None, 1])
@pytest.mark.parametrize("compression", [None, "jpeg", "rle"])
def test_read_series_takes_the_frame_count_from_the_pixel_data(
    make_dicom, scan_one, ramp_image, stated_count, compression
):
    frames = np.stack([ramp_image, ramp_image // 2, ramp_image // 4])
    dataset = make_dicom(frames)
    if compression == "rle":
        dataset.compress(uid.RLELossless)
    elif compression == "jpeg":
        streams = [imagecodecs.jpeg8_encode(frame, lossless=True) for frame in frames]
        set_encapsulated_frames(dataset, uid.JPEGLosslessSV1, streams)
        dataset.PixelData = encapsulate(streams, fragments_per_frame=2, has_bot=False)
    dataset.NumberOfFrames = stated_count
    assert np.array_equal(scan_one(dataset).frames, frames)


@pytest.mark.parametrize("compressed", [False, True])
def test_scan_reports_a_dicom_file_truncated_at_any_length(
    make_dicom, scan_one, ramp_image, tmp_path, compressed
):
    dataset = make_dicom(np.stack([ramp_image] * 2))
    if compressed:
        set_encapsulated_frames(
            dataset, uid.JPEGBaseline8Bit, [cv2.imencode(".jpg", ramp_image)[1]] * 2
        )
    scan_one(dataset, "a.dcm")
    content = (tmp_path / "a.dcm").read_bytes()
    for length in [*range(0, 600, 3), *range(600, len(content) - 10, 211)]:
        (tmp_path / "a.dcm").write_bytes(content[:length])
        assert isinstance(scan_one(tmp_path / "a.dcm"), FileError), length


def test_scan_reports_a_truncated_or_oversized_stream(make_dicom, scan_one, ramp_image):
    stream = cv2.imencode(".jpg", ramp_image)[1]
    truncated = set_encapsulated_frames(
        make_dicom(ramp_image), uid.JPEGBaseline8Bit, [stream[:-200]]
    )
    assert "truncated" in scan_one(truncated).cause
    larger = set_encapsulated_frames(make_dicom(ramp_image[:8]), uid.JPEGBaseline8Bit, [stream])
    assert "disagree" in scan_one(larger).cause


def test_read_series_decodes_pixels_lazily(make_dicom, scan_one, ramp_image):
    series = scan_one(
        set_encapsulated_frames(make_dicom(ramp_image), uid.RLELossless, [b"\7" * 100])
    )
    with pytest.raises(UserError, match="cannot be decoded"):
        series.frames[0]


@pytest.mark.parametrize(
    "tags",
    [
        {"Rows": 60_000, "Columns": 60_000},
        {"NumberOfFrames": 10**6},
        {"Rows": 4096, "Columns": 4096, "NumberOfFrames": 5000},
    ],
)
def test_read_series_rejects_an_oversized_header(make_dicom, scan_one, ramp_image, tags):
    assert "past the limit" in scan_one(make_dicom(ramp_image, **tags)).cause


def test_read_header_limits_the_expansion_of_a_deflated_file(make_dicom, scan_one, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 0)
    dataset = make_dicom(np.zeros((2000, 2000), np.uint8))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert "unpacks to past the limit" in scan_one(dataset).cause
