import gc
import json
import shutil

import cv2
import numpy as np
import onnx
import pydicom
import pytest
from pydicom import Dataset, FileMetaDataset, uid

import annotator
from annotator.exporting.models import export_model
from learners.registry import STARTER
from tests.support.factories import get_phantom

IMAGE = get_phantom(1).image


@pytest.fixture(scope="module")
def model():
    return annotator.load_model()


@pytest.fixture
def image_path(tmp_path):
    cv2.imwrite(path := tmp_path / "1.png", IMAGE)
    return path


def list_regions(result):
    regions = [frame.regions for frame in result]
    assert any(regions)
    return regions


def write_dicom(path, pixels):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.XRayAngiographicImageStorage
    dataset.Modality = "XA"
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
    dataset.save_as(path, enforce_file_format=True)
    return path


def test_predict_gives_the_same_regions_for_every_kind_of_source(model, image_path):
    expected = list_regions(model.predict(image_path))
    for source in (str(image_path), [image_path], image_path.parent, IMAGE, np.dstack([IMAGE] * 3)):
        assert list_regions(model.predict(source)) == expected


@pytest.mark.parametrize(
    "array", [IMAGE.astype(np.uint16) * 4, (IMAGE / 255).astype(np.float32)], ids=["10-bit", "0-1"]
)
def test_predict_gives_an_array_of_any_depth_the_result_of_its_file(model, tmp_path, array):
    cv2.imwrite(path := tmp_path / "1.tif", array)
    result = model.predict(array)
    assert list_regions(result) == list_regions(model.predict(path))
    actual, expected = (
        each.to_dataframe()["measured_percent"].max() for each in (result, model.predict(IMAGE))
    )
    assert actual == pytest.approx(expected, abs=5)


def test_predict_gives_a_cine_the_same_frames_as_dataset_array_and_file(model, tmp_path):
    cine = np.stack([np.roll(IMAGE, shift, axis=0) for shift in range(3)])
    path = write_dicom(tmp_path / "cine.dcm", cine)
    expected = model.predict(path, all_frames=True)
    for source in (pydicom.dcmread(path), cine):
        actual = model.predict(source, all_frames=True)
        assert [frame.frame_index for frame in actual] == [0, 1, 2]
        assert list_regions(actual) == list_regions(expected)


def test_predict_matches_the_file_of_write_predictions(model, image_path, tmp_path):
    model.write_predictions(image_path, output_path := tmp_path / "predictions.json")
    expected = [region["score"] for region in json.loads(output_path.read_text())["annotations"]]
    actual = model.predict(image_path).to_dataframe()["score"].tolist()
    assert expected
    assert actual == pytest.approx(expected, abs=0.001)


def test_predict_reports_an_unreadable_file_and_raises_if_all_are(model, image_path):
    (truncated_path := image_path.with_name("2.png")).write_bytes(image_path.read_bytes()[:500])
    result = model.predict(image_path.parent)
    assert (len(result), [error.name for error in result.errors]) == (1, ["2.png"])
    with pytest.raises(annotator.UserError, match=r"2\.png"):
        model.predict(truncated_path)


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        (None, "NoneType"),
        ([IMAGE], "ndarray"),
        ("missing.dcm", "missing.dcm"),
        (np.full((64, 64), np.nan), "NaN"),
    ],
)
def test_predict_rejects_an_invalid_source(model, source, expected_message):
    with pytest.raises(annotator.UserError, match=expected_message):
        model.predict(source)


@pytest.mark.parametrize("name", ["model", "model.onnx"])
def test_load_model_reads_an_export(model, tmp_path, name):
    export_model(STARTER, tmp_path / name)
    exported = annotator.load_model(str(tmp_path / name))
    assert list_regions(exported.predict(IMAGE)) == list_regions(model.predict(IMAGE))


def test_load_model_deletes_the_unpacked_onnx_file_with_the_model(tmp_path):
    exported = annotator.load_model(export_model(STARTER, tmp_path / "model.onnx"))
    directory = exported.directory
    assert directory.exists()
    del exported
    gc.collect()
    assert not directory.exists()


def test_load_model_reads_an_onnx_file_without_recorded_tasks(tmp_path):
    network = onnx.load(path := export_model(STARTER, tmp_path / "model.onnx"))
    metadata = {entry.key: entry.value for entry in network.metadata_props}
    del metadata["tasks"]
    onnx.helper.set_model_props(network, metadata)
    onnx.save(network, path)
    [frame] = annotator.load_model(path, task="vessels").predict(IMAGE)
    assert {region.label for region in frame.regions} == {"vessel"}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"path": "missing.onnx"}, "missing.onnx is neither"),
        ({"path": "truncated.onnx"}, "truncated.onnx is missing or damaged"),
        ({"path": "bare.onnx"}, "bare.onnx has no learner and settings"),
        ({"task": "plaque"}, "'plaque' is not one of"),
        ({"task": "ct-coronary"}, "ct-coronary has no starter"),
    ],
)
def test_load_model_rejects_invalid_arguments(tmp_path, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    bare_path = shutil.copy(STARTER / "model.onnx", tmp_path / "bare.onnx")
    (tmp_path / "truncated.onnx").write_bytes(bare_path.read_bytes()[:1000])
    with pytest.raises(annotator.UserError, match=expected_message):
        annotator.load_model(**arguments)


def test_predict_withholds_declared_text_that_is_not_detected(model, tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "1.dcm", IMAGE))
    dataset.BurnedInAnnotation = "YES"
    with pytest.raises(annotator.UserError, match="declares burned-in text"):
        model.predict(dataset)
    assert len(model.predict(dataset, allow_burned_in=True)) == 1
